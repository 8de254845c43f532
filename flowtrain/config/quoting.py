"""Add the quotes that Hydra's grammar needs around a path, so that users need not know of them."""

import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from flowtrain.config.files import is_yaml
from flowtrain.config.schema import TEXT, built_in_groups, key_types
from flowtrain.dotted_keys import as_typed
from flowtrain.errors import FlowtrainError

_MOST_BRACKETS = 50  # Hydra's parser recurses into them


def quote(argument: str, schema: type, sweeping: bool = False) -> str:
    """`schema` says which keys hold text. Quoting twice changes nothing."""
    key, equals, value = argument.partition("=")
    if key.startswith("~") and _parsed(argument):
        return argument
    if not equals or not _parsed(f"{key}=0"):
        raise FlowtrainError(f"{argument}: expected key=value; put a value with spaces in quotes")
    name = key.lstrip("+")
    is_path = name.partition("@_")[0] in ("config", "hydra.run.dir", "hydra.sweep.dir")
    kind = str if is_path else key_types(schema).get(name)
    if name in built_in_groups(schema) and (not value.startswith(("[", "{")) or is_yaml(value)):
        kind = str
    if not value and kind:
        raise FlowtrainError(f"{name} needs a value")
    if sweeping and "," in value and not re.search(r"""[\[\](){}'"]""", value):
        return f"{key}={','.join(_quoted(name, one.strip(), kind) for one in value.split(','))}"
    return argument if sweeping and is_sweep(argument) else f"{key}={_quoted(name, value, kind)}"


def quote_for_sweeper(arguments: Sequence[str], schema: type) -> list[str]:
    """A sweeper keeps only the last value of a key, so each `config=` after the first gets a number."""
    quoted = [quote(one, schema, sweeping=True) for one in arguments]
    files = [index for index, one in enumerate(quoted) if one.lstrip("+").startswith("config=")]
    for number, index in enumerate(files[1:], 2):
        quoted[index] = quoted[index].replace("config=", f"config@_{number}=", 1)
    return quoted


def is_sweep(argument: str) -> bool:
    return (override := _parsed(argument)) is not None and override.is_sweep_override()


def value_of(quoted_argument: str) -> Any:
    return OverridesParser.create().parse_override(quoted_argument).value()


def in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def as_argument(value: Any) -> str:
    """Write any config value so that Hydra's grammar reads the same back."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_argument(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_argument, value))}]"
    if isinstance(value, str):
        is_plain = re.fullmatch(r"[\w./-]+", value, re.ASCII) and value_of(f"key={value}") == value
        return value if is_plain else in_quotes(value)
    return as_typed(value)


def _quoted(key: str, value: str, kind: Any) -> str:
    override = _parsed(f"key={value}")
    is_single = override is not None and not override.is_sweep_override()
    parsed = override.value() if override and is_single else None
    if is_single and (value == "null" or value.startswith(("'", '"', "['", '["'))):
        return value
    if kind in TEXT:  # a path may hold "=", commas, brackets or accents, or look like 1e5
        is_plain = isinstance(parsed, str | int) and str(parsed) == value
        # A sweeper would put a backslash before an unquoted colon or space, which then counts as text.
        return value if is_plain and not re.search(r"[:\s\\]", value) else in_quotes(value)
    if kind == list[str]:
        value = f"[{value.strip('[]')}]" if key == "logger" else value  # whose names hold no comma
        items = value[1:-1].split(",") if value[:1] + value[-1:] == "[]" else [value]
        return f"[{','.join(_quoted(key, item.strip(), str) for item in items if item.strip())}]"
    if is_single:
        return value
    if override and key == "data.flow_scale":
        return f"[{value}]"
    if override:
        raise FlowtrainError(f"{key}={value}: give one value, write a list as [1,2], or sweep with train -m")
    if value.startswith(("[", "{")):
        raise FlowtrainError(f"{key}={value:.80}: cannot be parsed; write a list as [1,2]")
    return in_quotes(value)


def _parsed(argument: str) -> Override | None:
    if sum(map(argument.count, "[{(")) > _MOST_BRACKETS:
        return None
    try:
        return OverridesParser.create().parse_overrides([argument])[0]
    except HydraException:
        return None
