"""Check composed values against a command's dataclass, and fill it.

OmegaConf's structured configs cannot do this, since they have no type for "this dataclass, or any keys".
"""

import dataclasses
import difflib
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

from flowtrain.errors import FlowtrainError, require
from flowtrain.models.base import ModelConfig
from flowtrain.models.loading import MODEL_CONFIGS
from flowtrain.targets import TARGET, Part

Config = TypeVar("Config")
TEXT = (str, str | None)
_EXPECTED = {int: "a whole number", float: "a finite number", bool: "true or false", str: "text"}
_TRUTH = {"true": True, "yes": True, "on": True, "1": True} | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_hints = cache(get_type_hints)


class UnknownKeyError(FlowtrainError):
    def __init__(self, key: str, known: Iterable[str], advice: str = "") -> None:
        close = close_keys(key, known)
        hint = f"did you mean {' or '.join(close)}?" if close else "--show-config lists the keys."
        super().__init__(f"unknown key {key}; {hint} {advice}".rstrip(". "))
        self.key = key


def close_keys(key: str, known: Iterable[str]) -> list[str]:
    last_parts = {name: name.rpartition(".")[2] for name in known if name != key}
    alike = difflib.get_close_matches(key.rpartition(".")[2], last_parts.values(), n=1, cutoff=0.75)
    close = difflib.get_close_matches(key, last_parts, n=1, cutoff=0.8)
    return close or [name for name, last in last_parts.items() if last in alike]


def is_part(section: Any) -> bool:
    return isinstance(section, Mapping) and TARGET in section


@cache
def key_types(schema: type, prefix: str = "") -> dict[str, Any]:
    """The type of every dotted key of a dataclass, those of its sections included."""
    keys: dict[str, Any] = {}
    for name, kind in _hints(schema).items():
        keys[prefix + name] = kind
        if section := _section_class(kind):
            for one in MODEL_CONFIGS if section is ModelConfig else [section]:
                keys |= key_types(one, f"{prefix}{name}.")
    return keys


def default_values(schema: type) -> dict[str, Any]:
    """A section with no default, like `model`, is empty."""
    values = {}
    for field in dataclasses.fields(schema):
        value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if dataclasses.is_dataclass(value):
            value = dataclasses.asdict(value)  # type: ignore[arg-type]
        values[field.name] = {} if value is dataclasses.MISSING else value
    return values


def model_class(section: Mapping[str, Any]) -> type:
    names = [kind.name for kind in MODEL_CONFIGS]
    name = str(section.get("name"))
    require(name in names, "model.name", f"one of {', '.join(names)}, unless model has a {TARGET}", name)
    return MODEL_CONFIGS[names.index(name)]


def fill(schema: type[Config], values: Mapping[str, Any]) -> Config:
    def section(kind: type, values: Mapping[str, Any], prefix: str) -> Any:
        hints = _hints(kind)
        for name in values:
            if name not in hints:
                raise UnknownKeyError(f"{prefix}{name}", [*key_types(cast(type, schema)), prefix + TARGET])
        return kind(**{name: field(hints[name], value, prefix + name) for name, value in values.items()})

    def field(kind: Any, value: Any, key: str) -> Any:
        if not (inner := _section_class(kind)):
            return _converted(kind, value, key)
        require(isinstance(value, Mapping), key, "lines of `key: value`", value)
        if is_part(value) and Part in get_args(kind):
            require(
                isinstance(value[TARGET], str), f"{key}.{TARGET}", "a name like my_net.Net", value[TARGET]
            )
            return value
        return section(model_class(value) if inner is ModelConfig else inner, value, f"{key}.")

    return section(schema, values, "")


def _section_class(kind: Any) -> type | None:
    """The dataclass in a hint such as `LossConfig | Part`."""
    kinds = get_args(kind) if isinstance(kind, UnionType) else [kind]
    return next((one for one in kinds if isinstance(one, type) and dataclasses.is_dataclass(one)), None)


def _converted(kind: Any, value: Any, key: str) -> Any:
    if is_part(value) and Part in get_args(kind):
        return value
    if isinstance(kind, UnionType):
        return (
            None
            if value is None and NoneType in get_args(kind)
            else _converted(get_args(kind)[0], value, key)
        )
    if get_origin(kind) is dict:
        require(isinstance(value, dict), key, "lines of `key: value`", value)
        return value
    if get_origin(kind) is list:
        if isinstance(value, str | int | float) and (kind == list[str] or key == "data.flow_scale"):
            value = [value]
        require(isinstance(value, list), key, "a list such as [1,2]", value)
        return [_converted(get_args(kind)[0], item, key) for item in value]
    with suppress(ValueError, KeyError, OverflowError):
        if kind is bool:
            return _TRUTH[str(value).lower()]
        if kind is str and isinstance(value, str | int | float):
            return str(value)
        if kind is int and type(value) is int:
            return value
        # 1e5 counts steps well enough.
        if kind is not str and math.isfinite(number := float(str(value))) and kind(number) == number:
            return kind(number)
    raise FlowtrainError(f"{key} must be {_EXPECTED[kind]}, not {value!r:.80}")
