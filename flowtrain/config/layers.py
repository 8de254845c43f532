"""Merge the files that Hydra has chosen, keeping the keys meant for one option or class out of another."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from omegaconf import MISSING, DictConfig, OmegaConf

from flowtrain.config.schema import is_part, without_unions
from flowtrain.dotted_keys import flatten
from flowtrain.errors import require, require_choice
from flowtrain.models.loading import MODEL_CONFIGS
from flowtrain.targets import TARGET

_NAMING = ("name", "sets", "weights")  # the keys that say which option a section is
_KEPT = {"augment": ("crop",), "data": ("root", "roots", "split_file", "generator")}  # with any option


@dataclass
class Layer:
    values: dict[str, Any]
    file: Path | str | None = None  # for messages
    chosen_later: set[str] = field(default_factory=set)  # the groups whose option a higher layer chooses

    def under_later_choices(self, is_recipe: bool = False) -> "Layer":
        """Drop the keys that were meant for a replaced option. A recipe's keys hold with any option."""
        values = dict(self.values)
        for group in self.chosen_later:
            if isinstance(section := values.get(group), dict):
                names: Any = [] if is_part(section) else section if is_recipe else _KEPT.get(group, ())
                values[group] = kept = {k: v for k, v in section.items() if k in names and k not in _NAMING}
                if isinstance(kept.get("generator"), dict):
                    kept["generator"] = {k: v for k, v in kept["generator"].items() if k != "scenes"}
        return replace(self, values=values)

    def over(self, own_options: Mapping[str, "Layer"]) -> "Layer":
        """A `config=` file overrides the user's own option, unless the two name different things."""
        values, replaced = dict(self.values), self.chosen_later - own_options.keys()
        for group in self.chosen_later - replaced:
            section, option = values.get(group), own_options[group].values.get(group)
            if is_part(section) or (is_part(option) and isinstance(section, dict) and "name" in section):
                del values[group]
        return Layer(values, self.file, replaced).under_later_choices()


def section_of(layers: Sequence[Layer], group: str) -> dict[str, Any]:
    """The section that says which class or option `group` ends up with."""
    sections = [one for layer in layers if isinstance(one := layer.values.get(group), dict)]
    return [{}, *(one for one in sections if "name" in one), *filter(is_part, sections)][-1]


def merge_into(config: DictConfig, schema: type, layers: Sequence[Layer]) -> None:
    """Start from the dataclasses' defaults, and let each layer override those before it."""
    model, classes = section_of(layers, "model"), dict[str, Any]()
    network = None if is_part(model) else model.get("name")
    for layer in [Layer(asdict(without_unions(schema, {"model": model})())), *layers]:
        values = dict(layer.values)
        for_model = _checked(values.pop("for_model", {})).get(network, {})
        for key, section in values.items():
            if is_part(section) and classes.get(key) != section[TARGET]:
                config[key], classes[key] = {}, section[TARGET]  # what was there was meant for another class
        # A block's section is for the class that it names, or else for the built-in part.
        fitting = {key: one for key, one in for_model.items() if classes.get(key) == _class_of(one)}
        config.merge_with(values, fitting)
        for key in (key for key, value in flatten(values) if value == MISSING):
            OmegaConf.update(config, key, MISSING)  # a merge would keep the default in its place


def _class_of(section: Any) -> str | None:
    return section[TARGET] if is_part(section) else None


def _checked(for_model: Any) -> dict[Any, dict[str, Any]]:
    fits = isinstance(for_model, dict) and all(isinstance(one, dict) for one in for_model.values())
    require(fits, "for_model", "lines of `NETWORK: {key: value}`", for_model)
    for name in for_model:
        require_choice("each name under for_model", name, [kind.name for kind in MODEL_CONFIGS])
    return for_model
