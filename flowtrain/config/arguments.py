"""Sort a command's arguments into options for Hydra to choose, `config=` files and single keys."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowtrain.config.files import ConfigFile, read_stored
from flowtrain.config.layers import Layer
from flowtrain.config.quoting import quote, value_of
from flowtrain.config.schema import UnknownKeyError
from flowtrain.config.source import OwnFiles, choose_by_name
from flowtrain.dotted_keys import flatten
from flowtrain.errors import FlowtrainError
from flowtrain.paths import resource_dir, user_path
from flowtrain.targets import TARGET, escaped
from flowtrain.training.checkpointing.run_directory import holds_a_run


@dataclass
class Request:
    source: OwnFiles
    choices: dict[str, str] = field(default_factory=dict)  # each built-in group's option
    layers: list[Layer] = field(default_factory=list)  # the values of each `config=` file
    keys: dict[str, str] = field(default_factory=dict)  # each typed key's argument
    places: dict[str, str] = field(default_factory=dict)  # the file and line of each choice, as GROUP/OPTION
    typed_choices: dict[str, str] = field(default_factory=dict)  # those that are not from a file
    inherited: Layer | None = None  # the recipe of `checkpoint=`
    added: set[str] = field(default_factory=set)  # the keys typed with a `+`
    native: list[str] = field(default_factory=list)  # what Hydra takes as it is

    def add_arguments(self, arguments: Sequence[str]) -> None:
        typed, files = ConfigFile(), []
        for argument in (quote(one, argument_types(self.source)) for one in arguments):
            key = argument.partition("=")[0].lstrip("+")
            if argument.startswith("+"):
                self.added.add(key)
            if re.fullmatch(r"config(@_\d+)?", key):
                files.append((key, str(value_of(argument))))
            elif key in self.source.groups:
                if (choice := _as_choice(value_of(argument))).startswith("{") and choice.endswith("}"):
                    self.native.append(f"++{key}={choice}")  # several of its keys, and no option
                else:
                    typed.choices[key] = choice
            elif key.isidentifier() and os.path.isdir(resource_dir("configs") / key):  # noqa: PTH112
                raise UnknownKeyError(key, self.source.types)  # another command's group
            elif key in ("hydra.run.dir", "run_dir"):
                self.keys["run_dir"] = f"run_dir={argument.partition('=')[2]}"
            elif key.startswith(("~", "hydra.")) or "/" in key or "@" in key or self.source.is_group(key):
                self.native.append(argument)
            else:
                self.keys[key] = argument
        # A sweeper may reorder the files, which is why `config@_N` numbers them.
        for _, path in sorted(files, key=lambda one: int(one[0].partition("@_")[2] or 0)):
            self._add_file(user_path(path), ())
        named = ConfigFile({group: {"name": self.typed(f"{group}.name")} for group in ("model", "data")})
        choose_by_name(named, self.source.groups)
        for group, name in named.choices.items():
            if group == "model" and (chosen := (self.choices | typed.choices).get(group, name)) != name:
                if chosen in self.source.groups[group]:
                    raise FlowtrainError(
                        f"model.name={name} does not go with model={chosen}; use model={name}"
                    )
                continue  # an argument of the user's class
            typed.choices[group] = name
            del self.keys[f"{group}.name"]
        self._add(typed, None)
        self.typed_choices = {key: value for key, value in typed.choices.items() if key in self.choices}

    def typed(self, key: str) -> Any:
        return value_of(self.keys[key]) if key in self.keys else None

    def sets(self, *keys: str) -> bool:
        """Whether an argument or a `config=` file gives any of these keys or groups."""
        in_files = (key for layer in self.layers for key, _ in flatten(layer.values))
        return not {*self.choices, *self.keys, *in_files}.isdisjoint(keys)

    def _add_file(self, path: Path, within: tuple[Path, ...]) -> None:
        if path.resolve() in within:
            raise FlowtrainError(f"{path} includes itself")
        if path.name == "config.yaml" and holds_a_run(path.parent):  # which may be a download
            stored = {key: value for key, value in read_stored(path).items() if key != "trust_code"}
            file = ConfigFile(escaped(stored), places={key: str(path) for key, _ in flatten(stored)})
            if foreign := stored.keys() & {"hydra", "for_model"}:
                raise FlowtrainError(f"{path}: holds {min(foreign)}, which a run never stores")
            choose_by_name(file, self.source.groups)
        else:
            file = self.source.read(path)
        if included := file.choices.pop("config", None):
            self._add_file(user_path(included), (*within, path.resolve()))
        for entry in file.defaults:  # such as `override hydra/sweeper: optuna`
            for name, value in entry.items() if isinstance(entry, dict) else ():
                is_override, _, group = name.rpartition(" ")
                self.native.insert(0, f"{'' if is_override else '+'}{group.lstrip('/')}={value}")
        self._add(file, path)

    def _add(self, file: ConfigFile, path: Path | None) -> None:
        for group, value in file.choices.items():
            option = self.source.chosen_in(file, group, value, path)
            own = self.source.file_of(f"model/{option}") if group == "model" else None
            keys = own and self.source.read(own, group)
            if keys and not (keys.package or keys.defaults or keys.values.keys() & {"name", TARGET}):
                self.layers.insert(
                    0, Layer({group: keys.values}, keys.places)
                )  # it changes the recipe's network
                continue
            self.choices[group] = option
            self.places[f"{group}/{option}"] = file.places.get(f"{group}=", str(path or ""))
            for layer in self.layers:
                layer.chosen_later.add(group)
        self.layers.append(Layer(file.values, file.places, is_config_file=True))


def argument_types(source: OwnFiles) -> dict[str, Any]:
    """The value of a group or of `config=` is text too, since it may be a path."""
    paths = ("config", "hydra.run.dir", "hydra.sweep.dir", *(f"config@_{number}" for number in range(99)))
    return source.types | dict.fromkeys((*source.groups, *paths), str)


def _as_choice(value: Any) -> str:
    text = ",".join(value) if isinstance(value, list) else "null" if value is None else str(value)
    return text[1:-1] if text[:1] + text[-1:] == "[]" else text
