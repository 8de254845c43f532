"""A Hydra plugin that offers the user's files as options: those under --config-dir, and any given by path."""

import os
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.utils import get_class
from omegaconf import OmegaConf

from flowtrain.config.files import is_yaml, read_file
from flowtrain.config.schema import built_in_groups, key_types, section_class
from flowtrain.paths import user_path

_BY_PATH = "file:"  # starts the name of an option that stands for a path


class OwnFiles(ConfigSource):
    """It comes after the built-in files, so a built-in recipe's `optimizer: adam` always means ours."""

    def __init__(self, provider: str, path: str) -> None:
        """Hydra makes a source from two strings, so `provider` names the command's dataclass."""
        super().__init__(provider, path)
        self.schema, self.folder = get_class(provider), Path(self.path) if self.path else None

    @staticmethod
    def scheme() -> str:
        return "own"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        """A folder named like a key, such as hooks/, does not turn that key into a group."""
        kind = key_types(self.schema).get(config_path)
        if self.folder is None or (kind and not section_class(kind)):
            return False
        return os.path.isdir(self.folder / config_path)  # noqa: PTH112 (never raises)

    def is_config(self, config_path: str) -> bool:
        return self.file_of(config_path) is not None

    def file_of(self, config_path: str) -> Path | None:
        group, _, name = config_path.rpartition("/")
        if name.startswith(_BY_PATH):
            return user_path(os.fsdecode(unquote_to_bytes(name.removeprefix(_BY_PATH))))
        return next(
            (one for one in self._in(group) if name in (one.stem, one.name) and is_yaml(one.name)), None
        )

    def option(self, group: str, value: str, chosen_by: Path | None = None) -> str:
        """Hydra's name for `group=value`. An own file hides the built-in one, but may build on it."""
        own = self.file_of(f"{group}/{value}")
        if is_yaml(value) and (not own or user_path(value).exists()):
            return _BY_PATH + quote(os.fsencode(value), safe="")
        if (
            own
            and value in built_in_groups(self.schema)[group]
            and not (chosen_by and chosen_by.samefile(own))
        ):
            return self.option(group, str(own))
        return value

    def load_config(self, config_path: str) -> ConfigResult:
        group, path = config_path.rpartition("/")[0], self.file_of(config_path)
        assert path is not None
        file = read_file(path, self.schema, "" if group == "experiment" else group.replace("/", "."))
        if group == "experiment":
            parents = [file.choices.pop("experiment")] if "experiment" in file.choices else []
            has_parent = any(isinstance(entry, str) and entry != "_self_" for entry in file.defaults)
            file.defaults[:0] = parents or ([] if has_parent else ["none"])
        if included := file.choices.pop("config", None):
            file.defaults.insert(0, f"/experiment/{self.option('experiment', included)}")
        defaults = []
        for entry in file.defaults:
            if isinstance(entry, str) and group in built_in_groups(self.schema):
                folder, _, name = entry.strip("/").rpartition("/")
                entry = self.option(group, name, path) if folder in ("", group) else entry
            defaults.append(entry)
        defaults += [] if "_self_" in defaults else ["_self_"]
        defaults += [
            {f"override /{name}": self.option(name, one, path)} for name, one in file.choices.items()
        ]
        defaults.sort(key=lambda entry: "override " in str(entry))  # Hydra wants those last
        config = OmegaConf.create({"defaults": defaults, **file.values})
        return ConfigResult(self.provider, str(path), config, {"package": file.package})

    def _in(self, group: str) -> list[Path]:
        return sorted((self.folder / group).iterdir()) if self.folder and self.is_group(group) else []

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        paths = (one for one in self._in(config_path) if one.is_dir() or is_yaml(one.name))
        kinds = ((one.stem, ObjectType.GROUP if one.is_dir() else ObjectType.CONFIG) for one in paths)
        return sorted({name for name, kind in kinds if results_filter in (None, kind)})
