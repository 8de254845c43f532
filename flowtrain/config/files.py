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
from flowtrain.dotted_keys import flatten
from flowtrain.errors import FlowtrainError, require
from flowtrain.models.loading import MODEL_CONFIGS
from flowtrain.profiling.provenance import note_configs_read
from flowtrain.targets import Part, escaped

_OCTAL = re.compile(r"(?<![\w.+-])0\d")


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
        values, choices = _parse(text, key_types(schema), prefix, groups)

    file, listed = ConfigFile(values, package=package), {}
    defaults = values.pop("defaults", [])
    require(isinstance(defaults, list), f"{path}: defaults", "a list", defaults)
    for entry in defaults:
        name, option = next(iter(entry.items())) if entry and isinstance(entry, dict) else ("", None)
        if option is not None and (name := str(name).rpartition(" ")[2].strip("/")) in groups:
            listed[name] = option
        else:
            file.defaults.append(entry)
    for name, option in (listed | choices | ({} if prefix else _named_network(values))).items():
        file.choose(name, option)
    return file


def read_stored(path: Path) -> dict[str, Any]:
    with _explaining(path):
        stored = yaml.safe_load(path.read_bytes())
    if not stored or not isinstance(stored, dict):
        raise FlowtrainError(f"{path}: is {'damaged' if stored else 'empty'}; expected the run's config")
    return stored


def read_as_data(path: Path) -> ConfigFile:
    """A run's config.yaml may be a download, so it includes no file and resolves no ${...}."""
    stored = {key: value for key, value in read_stored(path).items() if key != "trust_code"}
    if foreign := stored.keys() & {"hydra", "for_model", "defaults"}:
        raise FlowtrainError(f"{path}: holds {min(foreign)}, which a run never stores")
    return ConfigFile(escaped(stored), _named_network(stored))


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def _named_network(values: dict[str, Any]) -> dict[str, str]:
    """Each network has other keys, so its name chooses its option."""
    model = values.get("model")
    name = model.get("name") if isinstance(model, dict) and not is_part(model) else None
    return {"model": str(name)} if name in [kind.name for kind in MODEL_CONFIGS] else {}


def _parse(text: str, types: dict[str, Any], prefix: str, groups: list[str]) -> tuple[Any, dict[str, Any]]:
    """The nested values, and the option of each line such as `data: things`."""
    for group in groups:  # or that line and a `data:` section would be one key twice
        text = re.sub(rf"(?m)^{group}:(?=[ \t]+[^\s#&*{{])", f"{group}=:", text)
    if not isinstance(as_typed := yaml.load(text, _NumbersAsText) or {}, dict):
        raise ValueError("expected lines of `key: value`")
    parsed: Any = OmegaConf.to_container(OmegaConf.create(text))
    values, choices, seen = OmegaConf.create(), {}, set[str]()
    for key, value in _entries(parsed, as_typed, types, prefix):
        if key.rstrip("=") in groups:
            choices[key.rstrip("=")] = value
            continue
        if twice := seen & (keys := dict(flatten({key: value})).keys()):
            raise ValueError(f"{min(twice)} is set already")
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
        elif kind in TEXT or key.endswith("=") or (kind not in (None, Part) and _OCTAL.search(str(text))):
            yield key, text  # YAML would read a folder named 1.10 as 1.1, and the seed 010 as 8
        else:
            yield key, value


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
