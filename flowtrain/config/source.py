"""Offer the user's files to Hydra as options: those under --config-dir, and any that is given by its path."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from flowtrain.config.files import ConfigFile, read_file
from flowtrain.config.schema import is_part
from flowtrain.data.config import DATA_NAMES
from flowtrain.paths import user_path

SUFFIXES = (".yaml", ".yml")
_BY_PATH = "file:"  # starts the name of an option that stands for a path


@dataclass
class OwnResult(ConfigResult):
    places: dict[str, str] = field(default_factory=dict)


class OwnFiles(ConfigSource):
    """It comes after the built-in files, so a recipe's `optimizer: adam` always means ours."""

    def __init__(self, folder: Path | None, types: dict[str, Any], groups: dict[str, list[str]]) -> None:
        super().__init__("command-line", f"file://{folder or ''}")
        self.folder, self.types, self.groups = folder, types, groups

    @staticmethod
    def scheme() -> str:
        return "file"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        """A folder named like a key, such as hooks/, does not turn that key into a group."""
        is_section = any(key.startswith(f"{config_path}.") for key in self.types)
        if self.folder is None or (
            config_path in self.types and not (is_section or config_path in self.groups)
        ):
            return False
        return os.path.isdir(self.folder / config_path)  # noqa: PTH112 (never raises)

    def is_config(self, config_path: str) -> bool:
        return self.file_of(config_path) is not None

    def file_of(self, config_path: str) -> Path | None:
        group, _, name = config_path.rpartition("/")
        if name.startswith(_BY_PATH):
            return user_path(os.fsdecode(unquote_to_bytes(name.removeprefix(_BY_PATH))))
        files = sorted((self.folder / group).iterdir()) if self.folder and self.is_group(group) else []
        return next((one for one in files if name in (one.stem, one.name) and _is_yaml(one.name)), None)

    def option(self, group: str, value: str, within: Path | None = None) -> str:
        """Hydra's name for `group=value`. The file `within` may build on the built-in option of its name."""
        own = self.file_of(f"{group}/{value}")
        if _is_yaml(value) and (not own or user_path(value).exists()):
            return _BY_PATH + quote(os.fsencode(value), safe="")
        if own and value in self.groups[group] and not (within and within.samefile(own)):
            return self.option(group, str(own))
        return value

    def read(self, path: Path, group: str = "") -> ConfigFile:
        """Every option that the file chooses for a built-in group ends up in its `choices`."""
        file = read_file(path, self.types, [*self.groups, "config"], "" if group == "experiment" else group)
        entries, file.defaults, choices = file.defaults, [], {}
        for entry in entries:
            if isinstance(entry, dict) and len(entry) == 1:
                [(name, value)] = entry.items()
                if (chosen := str(name).rpartition(" ")[2].strip("/")) == "tuning":
                    continue  # in copies of earlier releases' train.yaml
                if chosen in self.groups and file.package == "_global_" and value is not None:
                    choices[chosen] = ",".join(value) if isinstance(value, list) else str(value)
                    continue
            elif isinstance(entry, str) and entry != "_self_":
                folder, _, name = entry.strip("/").rpartition("/")
                if group in self.groups and (folder or group) == group:
                    entry = self.option(group, name.removesuffix("_schema"), path)
                elif not group and not (name == "train" or name.endswith("_schema")):
                    choices[folder or "experiment"] = name
                    continue
            file.defaults.append(entry)
        file.choices = choices | file.choices
        if file.package == "_global_":
            choose_by_name(file, self.groups)
        elif group == "data" and _names_an_option(group, file.values, self.groups):
            file.defaults.insert(0, file.values.pop("name"))
        return file

    def load_config(self, config_path: str) -> ConfigResult:
        group, path = config_path.rpartition("/")[0], self.file_of(config_path)
        assert path is not None
        file = self.read(path, group)
        if group == "experiment":
            if "experiment" in file.choices:
                file.defaults.insert(0, self.option(group, file.choices.pop("experiment"), path))
            if not any(isinstance(entry, str) and entry != "_self_" for entry in file.defaults):
                file.defaults.insert(0, "none")
        if included := file.choices.pop("config", None):
            file.defaults.insert(0, f"/experiment/{self.option('experiment', included)}")
        for name, value in file.choices.items():
            file.defaults.append({f"override /{name}": self.chosen_in(file, name, value, path)})
        if not group and "_self_" not in file.defaults:
            file.defaults.append("_self_")
        # Hydra wants the overrides last.
        file.defaults.sort(key=lambda entry: isinstance(entry, dict) and "override " in str(list(entry)))
        config = OmegaConf.create({"defaults": file.defaults, **file.values})
        return OwnResult(
            self.provider, self.full_path(), config, {"package": file.package}, places=file.places
        )

    def chosen_in(self, file: ConfigFile, group: str, value: str, path: Path | None) -> str:
        """The option for a choice that `file` makes. `data: a,b` also adds the mixture's sets to it."""
        if group == "data" and "," in value and not _is_yaml(value):
            file.values.setdefault("data", {})["sets"] = [one.strip() for one in value.split(",")]
            return "mixture"
        return self.option(group, value, path) if group in self.groups else value

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        paths = (self.folder / config_path).iterdir() if self.folder and self.is_group(config_path) else []
        kinds = {one: ObjectType.GROUP if one.is_dir() else ObjectType.CONFIG for one in paths}
        wanted = (one for one, kind in kinds.items() if results_filter in (None, kind))
        return sorted({one.stem for one in wanted if one.is_dir() or _is_yaml(one.name)})


def choose_by_name(file: ConfigFile, groups: dict[str, list[str]]) -> None:
    for group in ("model", "data"):
        if _names_an_option(group, file.values.get(group), groups):
            file.choices[group] = file.values[group]["name"]
            if group == "data":
                del file.values[group]["name"]  # the option knows its reader


def _names_an_option(group: str, section: Any, groups: dict[str, list[str]]) -> bool:
    """Each network has its own keys, and `varied` is an option but no reader, so such a name is a choice."""
    name = section.get("name") if isinstance(section, dict) and not is_part(section) else None
    return name in groups.get(group, ()) and name not in (*DATA_NAMES, "mixture")


def _is_yaml(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)
