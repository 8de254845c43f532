"""Check `key=value` arguments before Hydra sees them, and quote what its grammar would misread."""

import dataclasses
import difflib
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, get_args, get_type_hints

from hydra.core.override_parser.types import Quote, QuotedString

from flowtrain.errors import FlowtrainError

_NUMBER = re.compile(r"(?<![\w.])\d{1,20}(?:\.\d{0,20})?(?:[eE][-+]?\d{1,2})?(?![\w.])")
_MOST_BRACKETS = 50  # Hydra's parser recurses into them


def section_class(kind: Any) -> type | None:
    """The dataclass in a hint such as `LossConfig | Part`."""
    kinds = (kind, *get_args(kind))
    return next((one for one in kinds if isinstance(one, type) and dataclasses.is_dataclass(one)), None)


def schema_keys(schema: type, prefix: str = "") -> dict[str, Any]:
    """The type of every dotted key of a dataclass."""
    keys: dict[str, Any] = {}
    for name, kind in get_type_hints(schema).items():
        if section := section_class(kind):
            keys |= schema_keys(section, f"{prefix}{name}.")
        else:
            keys[prefix + name] = kind
    return keys


def prepare_override(argument: str, keys: dict[str, Any], groups: dict[str, list[str]]) -> str:
    """`groups` holds each config group's options."""
    key, equals, value = argument.partition("=")
    # Every key exists already, so Hydra's "+" for a new one can only hide a typing mistake.
    key = key.lstrip("+")
    if not equals:
        raise FlowtrainError(f"{argument}: expected key=value; put a value with spaces in quotes")
    if key in groups:
        if value not in groups[key]:
            raise FlowtrainError(f"{key}={value} is unknown; choose one of {', '.join(groups[key])}")
    elif key not in keys:
        raise FlowtrainError(f"unknown key {key}{_suggestion(key, [*keys, *groups])}")
    elif not value:
        raise FlowtrainError(f"{key} needs a value")
    elif keys[key] in (str, str | None) and value != "null":
        # A path may hold "=", commas, brackets or accents, or look like a number.
        value = _quoted(value)
    elif value.count("[") + value.count("{") > _MOST_BRACKETS:
        raise FlowtrainError(f"{key}: expected one value or a flat list")
    elif keys[key] in (int, int | None, list[int], list[int] | None):
        value = _NUMBER.sub(_as_whole_number, value)
    elif key == "data.flow_scale" and not value.startswith("["):
        value = f"[{value}]"
    elif keys[key] == list[str] and not value.startswith(("['", '["')):
        items = value[1:-1].split(",") if value[0] + value[-1] == "[]" else [value]
        value = f"[{','.join(_quoted(item.strip()) for item in items if item.strip())}]"
    return f"{key}={value}"


def _as_whole_number(written: re.Match[str]) -> str:
    """1e5 and 2.5e3 count steps well enough. Anything else is left to be refused by its key."""
    number = Decimal(written[0])
    return str(int(number)) if number == number.to_integral_value() else written[0]


def _quoted(value: str) -> str:
    return value if _is_quoted(value) else QuotedString(value, Quote.single).with_quotes()


def _is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""


def _suggestion(key: str, known: Iterable[str]) -> str:
    known = list(known)
    last_parts = {name: name.rpartition(".")[2] for name in known}
    alike = difflib.get_close_matches(key.rpartition(".")[2], last_parts.values(), n=1, cutoff=0.75)
    close = difflib.get_close_matches(key, known, n=1, cutoff=0.8)
    close = close or [name for name, last in last_parts.items() if last in alike]
    return f"; did you mean {' or '.join(close)}?" if close else "; --show-config lists the keys"
