"""Read a user's YAML file. OmegaConf parses it; here it may also have dotted keys and `GROUP: OPTION`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flowtrain.config.schema import TEXT, built_in_groups, is_part, key_types, section_class
from flowtrain.data.config import DATA_NAMES
from flowtrain.dotted_keys import flatten
from flowtrain.errors import FlowtrainError, require
from flowtrain.profiling.provenance import note_configs_read
from flowtrain.targets import Part, escaped

_OCTAL = re.compile(r"(?<![\w.+-])0\d")
NESTED = "a file for {0}= holds only the keys of {0}; drop the line `{0}:` and unindent those below it"


@dataclass
class ConfigFile:
    values: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)  # each built-in group's option, and `config`
    defaults: list[Any] = field(default_factory=list)  # the rest of Hydra's defaults list
    package: str | None = "_global_"

    def choose(self, group: str, option: Any) -> None:
        option = ",".join(map(str, option)) if isinstance(option, list) else str(option)
        if group == "data" and "," in option and not is_yaml(option):
            self.values.setdefault("data", {})["sets"] = [one.strip() for one in option.split(",")]
            option = "mixture"
        self.choices[group] = option

    def choose_by_name(self, schema: type) -> "ConfigFile":
        for group in ("model", "data"):
            if names_an_option(schema, group, section := self.values.get(group, {})):
                self.choices[group] = section.pop("name") if group == "data" else section["name"]
        return self


def names_an_option(schema: type, group: str, section: Any) -> bool:
    """Each network has its own keys, and `varied` is an option but no reader, so such a name is a choice."""
    name = section.get("name") if isinstance(section, dict) and not is_part(section) else None
    return name in built_in_groups(schema).get(group, ()) and name not in (*DATA_NAMES, "mixture")


def read_file(path: Path, schema: type, group: str = "") -> ConfigFile:
    """A file of a `group` holds that group's keys, unless its `# @package` line says otherwise."""
    note_configs_read(partial(list, [path.absolute()]))
    with _explaining(path):
        content = path.read_bytes()
        text = content.decode(str(yaml.SafeLoader(content).encoding)).removeprefix("\ufeff")
        header = re.search(r"(?m)^\s*#\s*@package\s+(\S+)", text)
        package = header[1] if header else None if group else "_global_"
        prefix = "" if package == "_global_" else f"{package or group}."
        groups = [] if prefix else [*built_in_groups(schema), "config"]
        values, choices = _parse(path, text, key_types(schema), prefix, groups)

    file, listed = ConfigFile(values, package=package), {}
    defaults = values.pop("defaults", [])
    require(isinstance(defaults, list), f"{path}: defaults", "a list", defaults)
    for entry in defaults:
        name, option = next(iter(entry.items())) if entry and isinstance(entry, dict) else ("", None)
        if option is not None and (name := str(name).rpartition(" ")[2].strip("/")) in groups:
            listed[name] = option
        elif name != "tuning":  # copies of earlier releases' files list this, and NAME_schema
            file.defaults.append(entry.removesuffix("_schema") if isinstance(entry, str) else entry)
    for name, option in (listed | choices).items():
        file.choose(name, option)
    if prefix == "data." and names_an_option(schema, "data", values):
        file.defaults.insert(0, values.pop("name"))
    return file if prefix else file.choose_by_name(schema)


def place_of(path: Path, key: str) -> str:
    """The file and line that set a dotted key, or else its section. A group's file omits the group."""
    keys = _written(yaml.compose(path.read_bytes()) if path.is_file() else None, set())
    found = [
        (len(one.rstrip(".")), one[-1:] != ".", line)
        for one, line in keys
        if f".{one.rstrip('.')}." in f".{key}."
    ]
    return f"{path}, line {max(found)[-1]}" if found else str(path)


def read_stored(path: Path) -> dict[str, Any]:
    with _explaining(path):
        stored = yaml.safe_load(path.read_bytes())
    if not stored or not isinstance(stored, dict):
        raise FlowtrainError(f"{path}: is {'damaged' if stored else 'empty'}; expected the run's config")
    return stored


def read_as_data(path: Path, schema: type) -> ConfigFile:
    """A run's config.yaml may be a download, so it includes no file and resolves no ${...}."""
    stored = {key: value for key, value in read_stored(path).items() if key != "trust_code"}
    if foreign := stored.keys() & {"hydra", "for_model", "defaults"}:
        raise FlowtrainError(f"{path}: holds {min(foreign)}, which a run never stores")
    return ConfigFile(escaped(stored)).choose_by_name(schema)


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def _parse(
    path: Path, text: str, types: dict[str, Any], prefix: str, groups: list[str]
) -> tuple[Any, dict[str, Any]]:
    """The nested values, and the option of each line such as `data: things`."""
    for group in groups:  # or that line and a `data:` section would be one key twice
        text = re.sub(rf"(?m)^{group}:(?=[ \t]+[^\s#&*{{])", f"{group}=:", text)
    if not isinstance(as_typed := yaml.load(text, _NumbersAsText) or {}, dict):
        raise ValueError("expected lines of `key: value`")
    top, lines = yaml.compose(text), dict[str, int]()
    for key, line in _written(top, set()):
        if key in lines and not key.endswith("."):
            raise FlowtrainError(
                f"{path}, line {line}: {key.rstrip('=')} is set already, in line {lines[key]}"
            )
        lines[key] = line
    parsed: Any = OmegaConf.to_container(OmegaConf.create(text))
    if not is_part(parsed) and not (prefix and "defaults" in parsed):  # or any key may be a class's argument
        for name in _anchor_blocks(top) & parsed.keys():
            if prefix + name not in types:
                del parsed[name], as_typed[name]
    values, choices, seen = OmegaConf.create(), {}, set[str]()
    for key, value in _entries(parsed, as_typed, types, prefix):
        if key.rstrip("=") in groups:
            if isinstance(value, dict):
                raise FlowtrainError(f"{place_of(path, key)}: {NESTED.format(key)}")
            choices[key.rstrip("=")] = value
            continue
        if twice := seen & (keys := dict(flatten({key: value})).keys()):
            raise FlowtrainError(f"{place_of(path, min(twice))}: {min(twice)} is set already")
        seen |= keys
        OmegaConf.update(values, key.removeprefix(prefix), value)
    return OmegaConf.to_container(values), choices


def _entries(
    parsed: dict[str, Any], as_typed: dict[str, Any], types: dict[str, Any], prefix: str
) -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value. A section whose keys are all commented out has none."""
    for (name, value), text in zip(parsed.items(), as_typed.values(), strict=True):
        key = f"{prefix}{name}"
        kind = None if is_part(parsed) else types.get(key)
        if section_class(kind) and isinstance(value, dict | None):
            yield from _entries(value or {}, text or {}, types, f"{key}.")
        elif key == "checkpoint" and isinstance(text, list):
            yield key, f"[{','.join(map(str, text))}]"  # as `evaluate` gets a list that is typed
        elif kind in TEXT or key.endswith("=") or (kind not in (None, Part) and _OCTAL.search(str(text))):
            yield key, text  # YAML would read a folder named 1.10 as 1.1, and the seed 010 as 8
        else:
            yield key, value


def _pairs(node: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    return node.value if isinstance(node, yaml.MappingNode) else []


def _written(node: yaml.Node | None, seen: set[yaml.Node], prefix: str = "") -> Iterator[tuple[str, int]]:
    """Each dotted key with its line. A section's ends with a dot."""
    for name, value in (pair for pair in _pairs(node) if pair[0].value != "<<"):
        key = f"{prefix}{name.value}{'.' * isinstance(value, yaml.MappingNode)}"
        yield key, name.start_mark.line + 1
        if value not in seen:  # an alias may lead back to its own block
            seen.add(value)
            yield from _written(value, seen, key)


def _anchor_blocks(top: yaml.Node | None) -> set[str]:
    """The keys whose block another one takes in with `<<`."""
    merges = [value for _, block in _pairs(top) for name, value in _pairs(block) if name.value == "<<"]
    merged = [
        one for item in merges for one in (item.value if isinstance(item, yaml.SequenceNode) else [item])
    ]
    return {name.value for name, block in _pairs(top) if block in merged}


class _NumbersAsText(yaml.SafeLoader):
    yaml_constructors = yaml.SafeLoader.yaml_constructors | {
        f"tag:yaml.org,2002:{tag}": yaml.SafeLoader.construct_scalar
        for tag in ("int", "float", "bool", "timestamp")
    }

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if any(value is node for _, value in node.value):  # PyYAML would merge it into itself, unsaid
            raise RecursionError
        super().flatten_mapping(node)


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
        raise FlowtrainError(f"{path}{line}: not valid YAML: {str(error.problem).rstrip('=')}") from error
    except (yaml.YAMLError, UnicodeError) as error:
        raise FlowtrainError(f"{path}: not valid YAML: expected text in UTF-8 or UTF-16") from error
    except (OmegaConfBaseException, ValueError) as error:
        key = f"{error.full_key}: " if isinstance(error, OmegaConfBaseException) and error.full_key else ""
        raise FlowtrainError(f"{path}: {key}{str(error).splitlines()[0]}") from error
