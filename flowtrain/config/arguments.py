"""Rewrite a command's arguments for Hydra, and take out the `config=` files, which it does not know."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flowtrain.config.files import ConfigFile, names_an_option, read_as_data, read_file
from flowtrain.config.layers import Layer
from flowtrain.config.mistakes import refuse_code_as_option, unknown_key
from flowtrain.config.quoting import in_quotes, quote, value_of
from flowtrain.config.schema import built_in_groups, key_types
from flowtrain.config.source import OwnFiles
from flowtrain.dotted_keys import flatten
from flowtrain.errors import FlowtrainError
from flowtrain.paths import resource_dir, user_path
from flowtrain.targets import TARGET
from flowtrain.training.checkpointing.run_directory import holds_a_run


class Arguments:
    def __init__(self, arguments: Sequence[str], source: OwnFiles) -> None:
        self._source, schema = source, source.schema
        self.choices: dict[str, str] = {}  # each built-in group's option, typed or from a `config=` file
        self.chosen_in: dict[str, Path | None] = {}  # the file that makes each choice, if it is not typed
        self.layers: list[Layer] = []  # the values of each `config=` file
        self.typed: dict[str, Any] = {}  # the value of each other key
        self.added: set[str] = set()  # the keys typed with a `+`
        self._overrides: list[str] = []
        self._from_files: list[str] = []  # the choices of other groups than ours, such as Hydra's sweeper

        typed, files = ConfigFile(), []
        for argument in (quote(one, schema) for one in arguments):
            name, _, text = argument.partition("=")
            key, value = name.lstrip("+"), value_of(argument)
            key = "run_dir" if key == "hydra.run.dir" else key
            if key.partition("@_")[0] == "config":  # see `quote_for_sweeper`
                files.append((int(key.partition("@_")[2] or 0), str(value)))
            elif key in built_in_groups(schema) and not isinstance(value, dict):
                typed.choose(key, "null" if value is None else value)
            elif key not in key_types(schema) and key in os.listdir(resource_dir("configs")):  # noqa: PTH208
                raise unknown_key(key, key_types(schema))  # another command's group
            else:
                self.typed[key] = value
                self.added |= {key} if name.startswith("+") else set()
                # Hydra may add any key, since mistakes.py refuses it with a suggestion. But Hydra
                # takes no `++` before what may be a group.
                is_key = key in key_types(schema) or ("." in key and not key.startswith(("hydra.", "~")))
                self._overrides.append(f"++{key}={text}" if is_key and "@" not in key else argument)
        for _, path in sorted(files, key=lambda one: one[0]):
            self._add_file(user_path(path), ())
        for group in ("model", "data"):
            self._choose_by_name(group, typed)
        self._add(typed, None)

    def for_hydra(self) -> list[str]:
        choices = (f"{group}={in_quotes(option)}" for group, option in self.choices.items())
        return [*choices, *self._from_files, *self._overrides]

    def replacing(self) -> list[str]:
        """The typed keys that must exist already."""
        return [key for key in self.typed if key not in self.added and "~" not in key and "@" not in key]

    def typed_option(self, group: str) -> str | None:
        return None if self.chosen_in.get(group) else self.choices.get(group)

    def sets(self, *keys: str) -> bool:
        """Whether an argument or a `config=` file gives any of these keys or groups."""
        in_files = (key for layer in self.layers for key, _ in flatten(layer.values))
        return not {*self.choices, *self.typed, *in_files}.isdisjoint(keys)

    def _choose_by_name(self, group: str, typed: ConfigFile) -> None:
        """`data.name=varied` is `data=varied`, unless `name` is an argument of the user's class."""
        key, schema = f"{group}.name", self._source.schema
        name = self.typed.get(key, "")
        if f"{group}.{TARGET}" in self.typed or not names_an_option(schema, group, {"name": name}):
            return
        chosen = (self.choices | typed.choices).get(group, name)
        if group == "model" and chosen != name and chosen in built_in_groups(schema)[group]:
            raise FlowtrainError(f"model.name={name} does not go with model={chosen}; use model={name}")
        own = self._source.file_of(f"{group}/{self._source.option(group, chosen)}")
        if chosen == name or (
            group == "data" and not (own and TARGET in read_file(own, schema, group).values)
        ):
            typed.choices[group] = self.typed.pop(key)
            self._overrides = [one for one in self._overrides if not one.startswith(f"++{key}=")]

    def _add_file(self, path: Path, within: tuple[Path, ...]) -> None:
        if path.resolve() in within:
            raise FlowtrainError(f"{path} includes itself")
        is_stored = path.name == "config.yaml" and holds_a_run(path.parent)
        file = read_as_data(path, self._source.schema) if is_stored else read_file(path, self._source.schema)
        if included := file.choices.pop("config", None):
            self._add_file(user_path(included), (*within, path.resolve()))
        listed = {}
        for entry in file.defaults:
            if isinstance(entry, dict):  # such as `override hydra/sweeper: optuna`
                for name, option in entry.items():
                    is_override, _, group = str(name).rpartition(" ")
                    self._from_files.append(f"{'' if is_override else '+'}{group.lstrip('/')}={option}")
            elif entry not in ("_self_", "train"):
                group, _, option = str(entry).strip("/").rpartition("/")
                listed[group or "experiment"] = option
        file.choices = listed | file.choices
        self._add(file, path)

    def _add(self, file: ConfigFile, path: Path | None) -> None:
        for group, value in file.choices.items():
            if group not in built_in_groups(self._source.schema):
                raise FlowtrainError(f"{path}: {group} is not a group of this command")
            option = self._source.option(group, value, path)
            if not (own := self._source.file_of(f"{group}/{option}")):
                refuse_code_as_option(self._source.schema, group, option)
            elif group == "model":
                keys = read_file(own, self._source.schema, group)
                if not (keys.package or keys.defaults or keys.values.keys() & {"name", TARGET}):
                    self.layers.insert(0, Layer({group: keys.values}, own))  # it changes the recipe's network
                    continue
            self.choices[group], self.chosen_in[group] = option, path
            for layer in self.layers:
                layer.chosen_later.add(group)
        self.layers.append(Layer(file.values, path))
