"""Read a user's YAML file as people save and write it: in any Unicode encoding, and with dotted keys."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from omegaconf._utils import get_yaml_loader

from flowtrain.config.layers import merge
from flowtrain.errors import FlowtrainError
from flowtrain.profiling.provenance import note_configs_read
from flowtrain.targets import TARGET

_MERGE = "tag:yaml.org,2002:merge"


@dataclass
class ConfigFile:
    values: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)  # from lines such as `data: things`
    defaults: list[Any] = field(default_factory=list)  # Hydra's defaults list
    package: str | None = None  # from a `# @package` line
    places: dict[str, str] = field(default_factory=dict)  # each dotted key's file and line


def read_file(path: Path, types: dict[str, Any], groups: Collection[str], group: str = "") -> ConfigFile:
    """`types` has each dotted key's type. A file of a `group` holds that group's keys."""
    note_configs_read(partial(list, [path.absolute()]))
    with _explaining(path):
        content = path.read_bytes()
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        header = re.search(r"(?m)^\s*#\s*@package\s+(\S+)", text)
        file = ConfigFile(package=header[1] if header else None if group else "_global_")
        prefix = "" if file.package == "_global_" else f"{file.package or group.replace('/', '.')}."
        reader = _Reader(path, get_yaml_loader()(text), types, groups, file)
        if top := reader.loader.get_single_node():
            reader.read_section(top, prefix, file.values)
    return file


def read_stored(path: Path) -> dict[str, Any]:
    """A run's config.yaml, which is data: it has no defaults list and includes no file."""
    with _explaining(path):
        stored = yaml.safe_load(path.read_bytes())
    if not stored or not isinstance(stored, dict):
        raise FlowtrainError(f"{path}: is {'damaged' if stored else 'empty'}; expected the run's config")
    return stored


@dataclass
class _Reader:
    """Walks YAML's nodes and not its values, since nodes know their line and how they were typed."""

    path: Path
    loader: Any
    types: dict[str, Any]
    groups: Collection[str]
    file: ConfigFile

    def read_section(self, node: yaml.Node, prefix: str, values: dict[str, Any]) -> None:
        entries = self._entries(node, {})
        is_part = any(name.value == TARGET for name, _ in entries)
        anchors = [one for _, value in entries for one in _merged_into(value)]
        for name, value in entries:
            key, place = f"{prefix}{name.value}", f"{self.path}, line {name.start_mark.line + 1}"
            kind = None if is_part else self.types.get(key)
            is_section = kind is not None and any(other.startswith(f"{key}.") for other in self.types)
            is_null = value.tag.endswith(":null")
            if (is_section and is_null) or (value in anchors and not (is_section or is_part)):
                continue  # a section whose keys are all commented out, or only a place to keep an anchor
            if key in self.groups and not isinstance(value, yaml.MappingNode):
                self._note(f"{key}=", place)
                items = value.value if isinstance(value, yaml.SequenceNode) else [value]
                self.file.choices[key] = ",".join(str(item.value) for item in items)
            elif name.value == "defaults" and values is self.file.values:
                if not isinstance(value, yaml.SequenceNode):
                    raise FlowtrainError(f"{place}: expected a list under defaults")
                self.file.defaults = self.loader.construct_object(value, deep=True)
            else:
                *parents, last = str(name.value).split(".")
                section = values
                for parent in parents:
                    section = self._inner(section, parent, place)
                if isinstance(value, yaml.MappingNode) and (is_section or key in ("hydra", "for_model")):
                    self.file.places.setdefault(f"{key}.", place)
                    self.read_section(value, f"{key}.", self._inner(section, last, place))
                    continue
                self._note(key, place)
                merge(section, {last: self.loader.construct_object(value, deep=True)})
                is_scalar = isinstance(value, yaml.ScalarNode) and not is_null
                is_text = kind in (str, str | None) and str(section[last]) != value.value
                if is_scalar and (is_text or (kind and re.fullmatch(r"0\d+", value.value))):
                    section[last] = value.value  # a folder named 007, or a seed that YAML reads as octal

    def _inner(self, section: dict[str, Any], name: str, place: str) -> dict[str, Any]:
        if not isinstance(section.setdefault(name, {}), dict):
            raise FlowtrainError(f"{place}: {name} is set already")
        return section[name]

    def _note(self, key: str, place: str) -> None:
        if earlier := self.file.places.get(key):
            line = earlier.rpartition(", ")[2]
            raise FlowtrainError(f"{place}: {key.rstrip('=')} is set already, in {line}")
        self.file.places[key] = place

    def _entries(self, node: yaml.Node, done: dict[yaml.Node, list[Any]]) -> list[Any]:
        """A mapping's own entries, after those that `<<` brings and they do not replace."""
        if not isinstance(node, yaml.MappingNode):
            raise FlowtrainError(f"{self.path}, line {node.start_mark.line + 1}: expected `key: value`")
        if node not in done:  # or aliases of aliases would take exponential time
            own = [(name, value) for name, value in node.value if name.tag != _MERGE]
            sources = reversed(_merged_into(node))
            brought = {str(pair[0].value): pair for one in sources for pair in self._entries(one, done)}
            replaced = {str(name.value) for name, _ in own}
            done[node] = [pair for name, pair in brought.items() if name not in replaced] + own
        return done[node]


def _merged_into(node: yaml.Node) -> list[yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    merges = [value for name, value in pairs if name.tag == _MERGE]
    return [one for item in merges for one in (item.value if isinstance(item, yaml.SequenceNode) else [item])]


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except RecursionError as error:
        raise FlowtrainError(f"{path}: is nested too deeply; expected lines of `key: value`") from error
    except OSError as error:
        raise FlowtrainError(f"{path}: cannot be read: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise FlowtrainError(f"{path}{line}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise FlowtrainError(f"{path}: not valid YAML: expected text in UTF-8 or UTF-16") from error
