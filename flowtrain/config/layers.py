"""Merge the files that Hydra has chosen. Unlike Hydra's merge, it keeps one option's keys out of another."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from flowtrain.config.schema import default_values, is_part, model_class
from flowtrain.errors import require, require_choice
from flowtrain.models.loading import MODEL_CONFIGS
from flowtrain.targets import TARGET

_NAMING = ("name", "sets", "weights")  # the keys that say which option a section is
_KEPT = {"augment": ("crop",), "data": ("root", "roots", "split_file", "generator")}  # with any option


@dataclass
class Layer:
    values: dict[str, Any]
    places: dict[str, str] = field(default_factory=dict)  # each dotted key's file and line
    chosen_later: set[str] = field(default_factory=set)  # the groups whose option a higher layer chooses
    is_recipe: bool = False  # its keys hold with any option, as a built-in experiment's do
    is_config_file: bool = False  # its keys override those of the user's own option


def merge_layers(layers: Sequence[Layer], own_choices: Collection[str]) -> dict[str, Any]:
    """Each layer overrides those before it. In the groups `own_choices`, the user's own file is chosen."""
    model = _merged(layers, own_choices, None).get("model")
    if not isinstance(model, dict) or is_part(model):
        return _merged(layers, own_choices, None)
    values = _merged(layers, own_choices, model.get("name"))
    return values | {"model": default_values(model_class(model)) | values["model"]}


def merge(values: dict[str, Any], higher: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in higher.items():
        if isinstance(value, dict) and isinstance(values.get(key), dict):
            merge(values[key], value)
        else:
            values[key] = deepcopy(value)
    return values


def _merged(layers: Sequence[Layer], own_choices: Collection[str], network: str | None) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for layer in layers:
        higher = dict(layer.values)
        for group in layer.chosen_later:
            if isinstance(section := higher.get(group), dict):
                meets_part = is_part(values.get(group))
                higher[group] = _what_stays(group, section, layer, group in own_choices, meets_part)
        for_model = higher.pop("for_model", {})
        fits = isinstance(for_model, dict) and all(isinstance(one, dict) for one in for_model.values())
        require(fits, "for_model", "lines of `NETWORK: {key: value}`", for_model)
        for name in for_model:
            require_choice("each name under for_model", name, [kind.name for kind in MODEL_CONFIGS])
        for key, section in higher.items():
            if is_part(section) and not (is_part(values.get(key)) and values[key][TARGET] == section[TARGET]):
                values[key] = {}  # what is there was meant for another class
        merge(values, higher)
        merge(values, {k: v for k, v in for_model.get(network, {}).items() if not is_part(values.get(k))})
    return values


def _what_stays(
    group: str, section: dict[str, Any], layer: Layer, is_own_choice: bool, meets_part: bool
) -> dict[str, Any]:
    """A layer's section, after a higher layer has chosen another option for it."""
    if is_part(section) or (meets_part and "name" in section):
        return {}
    if is_own_choice and layer.is_config_file:
        return section
    names = (name for name in section if name not in _NAMING)
    kept = {name: section[name] for name in names if layer.is_recipe or name in _KEPT.get(group, ())}
    if isinstance(kept.get("generator"), dict):
        kept["generator"] = {name: value for name, value in kept["generator"].items() if name != "scenes"}
    return kept
