"""A new run's config. From `checkpoint=` it takes the network, and by default the recipe too."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from omegaconf import OmegaConf

from flowtrain.config.arguments import Arguments
from flowtrain.config.layers import Layer
from flowtrain.config.loader import Composed, Loader
from flowtrain.config.mistakes import explaining_hydra_errors
from flowtrain.config.schema import is_part, key_types
from flowtrain.data.config import DataConfig
from flowtrain.dotted_keys import flatten
from flowtrain.errors import FlowtrainError
from flowtrain.models.loading import read_model, stored_config, weights_file
from flowtrain.paths import user_path
from flowtrain.targets import TARGET, Part, escaped, foreign_targets
from flowtrain.training.config import RunConfig
from flowtrain.training.losses import LossConfig
from flowtrain.trust import refuse_unasked_code

# What a run learns. Where it ran is left behind, and so are its hooks.
_RECIPE = ("data", "augment", "loss", "optimizer", "schedule", "train", "validation", "seed")


def compose_new_run(loader: Loader[RunConfig], typed: Sequence[str]) -> Composed:
    """With no experiment named, the weights' own recipe goes on, unless the data is other data."""
    with explaining_hydra_errors():
        arguments = Arguments(typed, loader.source)
    if arguments.choices.get("data") == "frames" and not arguments.sets("experiment"):
        typed = ["experiment=unlabelled", *typed]
    asked = loader.compose(typed)
    with explaining_hydra_errors():
        checkpoint = asked.config.checkpoint
    if checkpoint is None:
        if asked.config.hydra.runtime.choices.get("loss") == "unlabelled" and not arguments.sets(
            "loss.anchor"
        ):
            return loader.compose(["loss.anchor=0", *typed])  # Random weights have no flow worth keeping.
        return loader.compose(["loss=epe", *typed]) if _needs_plain_loss(asked) else asked
    checkpoint = str(checkpoint)
    choice, network = _network_of(checkpoint, asked)

    def compose(*first: str, recipe: Layer | None = None) -> Composed:
        composed = loader.compose([*first, *choice, *typed], recipe, network)
        refuse_stored_code(loader, checkpoint, composed, asked)
        return composed

    if asked.arguments.sets("experiment"):
        return compose()
    stored = stored_config(checkpoint)
    if not stored or asked.arguments.sets("data", "data.name", "data.sets", f"data.{TARGET}"):
        composed = compose("experiment=finetune")
        if not _is_same_data(stored, loader.fill(composed.config).data):
            return composed
    recipe = _recipe(stored, key_types(RunConfig))
    # Naming the data that the recipe has already keeps its settings.
    same = {"data"} if asked.arguments.choices.get("data") == recipe.get("data", {}).get("name") else set()
    return compose("experiment=none", recipe=Layer(recipe, chosen_later=set(asked.arguments.choices) - same))


def refuse_stored_code(
    loader: Loader[RunConfig], source: object, composed: Composed, asked: Composed
) -> None:
    """`asked` is what the arguments give by themselves, and `composed` has what `source` stores too."""
    if asked.config.get("trust_code") is not True and not loader.only_prints:
        both: Any = (OmegaConf.to_container(one.config) | {"hydra": None} for one in (composed, asked))  # type: ignore[operator]
        refuse_unasked_code(source, *both)


def _needs_plain_loss(asked: Composed) -> bool:
    """The default recipe's loss suits our networks, but holds many others at zero flow for the whole run."""
    chosen, loss_keys = asked.config.hydra.runtime.choices, key_types(LossConfig, "loss.")
    is_default = (chosen.get("experiment"), chosen.get("loss")) == ("quickstart", "soft_epe")
    is_left_open = not asked.arguments.sets("experiment", "loss", f"loss.{TARGET}", *loss_keys)
    model = OmegaConf.to_container(asked.config.model)
    return is_default and is_left_open and any(foreign_targets("model", model))


def _network_of(checkpoint: str, asked: Composed) -> tuple[list[str], Layer | None]:
    """The arguments and the layer that choose the checkpoint's network, unless the user names a class."""
    if is_part(asked.config.model):
        return [], None
    stored = read_model(weights_file(checkpoint))[0]
    name = stored[TARGET] if isinstance(stored, dict) else stored.name
    if (typed := asked.arguments.typed_option("model") or name) != name:
        raise FlowtrainError(f"model={typed} does not go with {checkpoint}, which holds model={name}")
    if isinstance(stored, dict):
        return [], Layer({"model": escaped(stored)})
    return [f"model={name}"], Layer({"model": escaped(asdict(stored))})


def _recipe(stored: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    recipe = {key: deepcopy(stored[key]) for key in _RECIPE if key in stored}
    for key, section in recipe.items():
        if isinstance(section, dict) and not is_part(section):
            recipe[key] = {name: value for name, value in section.items() if f"{key}.{name}" in known}
    if "precision" in stored.get("speed", {}):
        recipe["speed"] = {"precision": stored["speed"]["precision"]}
    recipe.get("train", {}).pop("workers", None)
    generator = {} if is_part(recipe.get("data")) else recipe.get("data", {}).get("generator", {})
    if generator.get("size") == recipe.get("augment", {}).get("crop"):
        generator.pop("size", None)  # so that it follows a new crop
    return escaped(recipe)


def _is_same_data(stored: Mapping[str, Any], data: DataConfig | Part) -> bool:
    """A named data set is the same wherever it lies. The user's own is known only by its folder or class."""
    if isinstance(data, dict):
        return data == stored.get("data")
    before = dict(flatten(stored))
    if (before.get("data.name"), before.get("data.sets", [])) != (data.name, data.sets):
        return False
    if data.name == "synthetic":
        return bool(before.get("data.generator.scenes", "plain") == data.generator.scenes)
    old, new = before.get("data.roots.folder") or before.get("data.root"), data.roots.folder or data.root
    is_own = "folder" in (data.name, *data.sets)
    return not is_own or new is None or user_path(str(old)).resolve() == user_path(new).resolve()
