"""What a command's dataclass says about its keys, and how OmegaConf fills it."""

import dataclasses
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from omegaconf import OmegaConf

from flowtrain.errors import require
from flowtrain.models.base import ModelConfig
from flowtrain.models.loading import MODEL_CONFIGS
from flowtrain.paths import resource_dir
from flowtrain.targets import TARGET, Part, escaped

Config = TypeVar("Config")
TEXT = (str, str | None)


def is_part(section: Any) -> bool:
    return isinstance(section, Mapping) and TARGET in section


def section_class(hint: Any) -> type | None:
    """The dataclass in a hint such as `LossConfig | Part`."""
    kinds = get_args(hint) if isinstance(hint, UnionType) else [hint]
    return next((one for one in kinds if isinstance(one, type) and dataclasses.is_dataclass(one)), None)


@lru_cache(64)
def key_types(schema: type, prefix: str = "") -> dict[str, Any]:
    """The type of every dotted key of a dataclass, those of its sections included."""
    keys: dict[str, Any] = {}
    for name, hint in get_type_hints(schema).items():
        keys[prefix + name] = hint
        if section := section_class(hint):
            for one in MODEL_CONFIGS if section is ModelConfig else [section]:
                keys |= key_types(one, f"{prefix}{name}.")
    return keys


@cache
def built_in_groups(schema: type) -> dict[str, list[str]]:
    sections = [field.name for field in dataclasses.fields(schema)]
    folders = [resource_dir("configs") / name for name in sections + ["experiment"] * ("train" in sections)]
    return {
        one.name: sorted(path.stem for path in one.glob("*.yaml")) for one in sorted(folders) if one.is_dir()
    }


def without_unions(schema: type, values: Mapping[str, Any]) -> type:
    """OmegaConf has no type for `LossConfig | Part`, so this copy has the one of the two that `values` is."""
    fields = []
    for field in dataclasses.fields(schema):
        hint, section = key_types(schema)[field.name], values.get(field.name)
        kind = Part if is_part(section) and Part in get_args(hint) else section_class(hint)
        if kind is ModelConfig:
            networks = {one.name: one for one in MODEL_CONFIGS}
            name = str(section.get("name") if isinstance(section, Mapping) else section)
            require(name in networks, "model.name", f"one of {', '.join(networks)}, or a {TARGET}", name)
            kind = networks[name]
        defaults: Any = {"default": field.default, "default_factory": kind or field.default_factory}
        fields.append((field.name, kind or hint, dataclasses.field(**defaults)))
    return dataclasses.make_dataclass(schema.__name__, fields)


def fill(schema: type[Config], values: Mapping[str, Any]) -> Config:
    """OmegaConf checks and converts the values, which are resolved already."""
    typed = without_unions(schema, values)
    filled = OmegaConf.structured(typed)
    filled.merge_with(escaped(_mended(dict(values), "", key_types(typed))))
    return schema(**vars(OmegaConf.to_object(filled)))


def _mended(value: Any, key: str, types: Mapping[str, Any]) -> Any:
    """What OmegaConf lacks: 1e5 is a count and one name is a list, while inf is no rate and 2 is not true."""
    hint = types.get(key)
    kind = get_args(hint)[0] if isinstance(hint, UnionType) else hint
    if not key or section_class(kind):
        require(isinstance(value, dict), key, "lines of `key: value`", value)
        return {name: _mended(item, f"{key}.{name}".lstrip("."), types) for name, item in value.items()}
    if get_origin(kind) is list and value is not None:
        items = [value] if kind == list[str] or key == "data.flow_scale" else None
        items = value if isinstance(value, list) else items
        is_flat = items is not None and not any(isinstance(one, list | dict) for one in items)
        require(is_flat, key, "a list such as [1,2]", value)
        return [_mended(one, key, {key: get_args(kind)[0]}) for one in items or ()]
    if kind is float:
        require(not re.fullmatch(r"(?i)[-+]?(inf\w*|nan)", str(value)), key, "a finite number", value)
    if kind is bool:
        require(not str(value).lstrip("-").isdigit() or int(value) in (0, 1), key, "true or false", value)
    if is_part(value):
        require(isinstance(value[TARGET], str), f"{key}.{TARGET}", "a name like my_net.Net", value[TARGET])
    return int(value) if kind is int and isinstance(value, float) and value.is_integer() else value
