"""What `train checkpoint=...` takes from the checkpoint: always its network, and by default its recipe."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from flowtrain.data.config import DataConfig
from flowtrain.dotted_keys import as_typed, flatten
from flowtrain.errors import FlowtrainError
from flowtrain.models.base import ModelConfig
from flowtrain.paths import user_path

# What a run learns. Where it ran is left behind, and so are its hooks: a data file never chooses code to run.
_RECIPE = (
    "data.",
    "augment.",
    "loss.",
    "optimizer.",
    "schedule.",
    "train.",
    "validation.",
    "seed",
    "speed.precision",
)


def model_overrides(model: ModelConfig, checkpoint: str, typed: Sequence[str]) -> list[str]:
    """They come first, so that the recipe's tuning follows the network."""
    stored = asdict(model)
    choice = f"model={stored.pop('name')}"
    if clash := next((one for one in typed if one.startswith("model=") and one != choice), None):
        raise FlowtrainError(f"{clash} does not go with {checkpoint}, which holds {choice}")
    return [choice, *(f"model.{key}={value}" for key, value in stored.items())]


def recipe_overrides(stored: Mapping[str, Any], keys: Collection[str]) -> list[str]:
    values = dict(flatten(stored))
    if values.get("data.generator.size") == values.get("augment.crop"):
        values.pop("data.generator.size", None)  # so that it follows a new crop
    values.pop("train.workers", None)
    kept = (key for key in values if key in keys and key.startswith(_RECIPE))
    # Escaped, or a stored ${oc.env:NAME} would copy the environment into the new run.
    return [f"{key}={as_typed(values[key])}".replace("${", "\\${") for key in kept]


def is_same_data(stored: Mapping[str, Any], data: DataConfig) -> bool:
    """A named data set is the same wherever it lies. The user's own is known only by its folder."""
    before = dict(flatten(stored))
    if (before.get("data.name"), before.get("data.sets", [])) != (data.name, data.sets):
        return False
    if data.name == "synthetic":
        return bool(before.get("data.generator.scenes", "plain") == data.generator.scenes)
    old, new = before.get("data.roots.folder") or before.get("data.root"), data.roots.folder or data.root
    is_own = "folder" in (data.name, *data.sets)
    return not is_own or new is None or user_path(str(old)).resolve() == user_path(new).resolve()
