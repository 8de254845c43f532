"""Merge the user's config files and the command line into one list of Hydra overrides."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from flowtrain.cli.config_files import SUFFIXES, read_overrides
from flowtrain.cli.overrides import prepare_override
from flowtrain.data.config import DATA_NAMES
from flowtrain.errors import FlowtrainError
from flowtrain.paths import user_path
from flowtrain.profiling.provenance import note_configs_read
from flowtrain.targets import TARGET

_EXPERIMENT, _INHERITED, _GROUP, _CONFIG, _TYPED = range(5)  # each overrides those before it
_KEPT_ON_SWAP = ("augment.crop", "data.root", "data.split_file", "data.generator.")


@dataclass
class Layers:
    keys: dict[str, Any]
    groups: dict[str, list[str]]
    own_options: dict[str, Path] = field(default_factory=dict)  # the user's files, by GROUP=NAME
    parts: dict[str, Any] = field(default_factory=dict)  # the sections that hold `_target_`
    _chosen: dict[str, tuple[str, int]] = field(default_factory=dict)  # each key's override and layer

    def merge(self, arguments: Sequence[str], inherited: Sequence[str] = ()) -> list[str]:
        """`inherited` are the keys of a checkpoint's recipe, which stand where an experiment's would."""
        self._chosen.clear()
        self.parts.clear()
        for argument in inherited:
            self._chosen[_split(argument)[0]] = prepare_override(argument, self.keys, self.groups), _INHERITED
        for argument in sorted(arguments, key=self._layer):
            self._add(argument, self._layer(argument), ())
        return [override for override, _ in self._chosen.values()]

    def override_of(self, key: str) -> str | None:
        """In the last merge."""
        return self._chosen[key][0] if key in self._chosen else None

    def _layer(self, argument: str) -> int:
        if self._file(argument, ()) is None:
            return _TYPED
        return {"experiment": _EXPERIMENT, "config": _CONFIG}.get(_split(argument)[0], _GROUP)

    def _file(self, argument: str, within: tuple[Path, ...]) -> Path | None:
        key, value = _split(argument)
        if value and (key == "config" or (key in self.groups and value.lower().endswith(SUFFIXES))):
            return user_path(value)
        own = self.own_options.get(f"{key}={value}")
        # A file may build on the built-in option whose name it has.
        return own if own and key in self.groups and own.resolve() not in within else None

    def _add(self, argument: str, layer: int, within: tuple[Path, ...]) -> None:
        key, value = _split(argument)
        section, _, inner = key.partition(".")
        if key in self.groups:
            self.parts.pop(key, None)
        if inner == TARGET:
            self.parts[section] = OmegaConf.create(value if "\n" in value else {TARGET: value})
        elif section in self.parts:
            self.parts[section].merge_with_dotlist([f"{inner}={value}"])
        elif path := self._file(argument, within):
            self._add_file(key, path, layer, within)
        elif key == "data" and key in self.groups and "," in value:
            self._add("data=mixture", layer, within)
            self._add(f"data.sets=[{value.strip('[]')}]", layer, within)
        elif (
            key == "model.name"
            and value in self.groups.get("model", ())
            and (within or "model" not in self._chosen)
        ):
            self._chosen["model"] = f"model={value}", layer
        elif (
            key == "data.name"
            and value in self.groups.get("data", ())
            and value not in (*DATA_NAMES, "mixture")
        ):
            self._add(f"data={value}", layer, within)  # such as varied, which is an option and no reader
        else:
            # Naming the data that a checkpoint's recipe has already keeps its settings.
            if key in self.groups and self._chosen.get("data.name") != (f"data.name='{value}'", _INHERITED):
                self._swap(key, layer)
            self._chosen[key] = prepare_override(argument, self.keys, self.groups), layer

    def _add_file(self, key: str, path: Path, layer: int, within: tuple[Path, ...]) -> None:
        if path.resolve() in within:
            raise FlowtrainError(f"{path} includes itself")
        note_configs_read(partial(list, [path.absolute()]))
        if key == "experiment":
            self._chosen[key] = "experiment=none", layer
        elif key not in ("config", "model"):
            self._swap(key, layer)
            self._chosen[key] = f"~{key}", layer  # the file takes the built-in option's place
        sections = {
            name.rsplit(".", depth)[0] for name in self.keys for depth in range(1, name.count(".") + 1)
        }
        for override, place in read_overrides(path, key if key in self.groups else None, sections):
            try:
                self._add(override, layer, (*within, path.resolve()))
            except FlowtrainError as error:
                raise FlowtrainError(f"{place}: {error}") from error

    def _swap(self, group: str, layer: int) -> None:
        """Drops what would undo this choice. An experiment's keys stay, as a built-in one's do."""
        for key, (_, of_key) in list(self._chosen.items()):
            is_choice = key in (f"{group}.{end}" for end in ("name", "sets", "weights", "generator.scenes"))
            is_setting = (
                of_key != _EXPERIMENT and key.startswith(f"{group}.") and not key.startswith(_KEPT_ON_SWAP)
            )
            if of_key < layer and (is_choice or is_setting):
                del self._chosen[key]


def _split(argument: str) -> tuple[str, str]:
    key, _, value = argument.lstrip("+").partition("=")
    return key, value
