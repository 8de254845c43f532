"""A data file never chooses code to run: find the code that a stored config names, and refuse it."""

from collections.abc import Mapping
from typing import Any

from flowtrain.errors import FlowtrainError
from flowtrain.targets import foreign_targets


def named_code(config: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The dotted key and the name of all that building this config would import, other than our own."""
    hooks = config.get("hooks") or []
    names = hooks if isinstance(hooks, list | tuple) else [hooks]
    return [*foreign_targets("", config), *(("hooks", str(name)) for name in names)]


def refuse_unasked_code(
    source: object, config: Mapping[str, Any], asked: Mapping[str, Any], flag: str = "trust_code=true"
) -> None:
    """`config` was read from `source`, at least in part. `asked` is what the user named without it."""
    allowed = named_code(asked)
    if unasked := [f"{name} ({key})" for key, name in named_code(config) if (key, name) not in allowed]:
        # An escape sequence in a name could otherwise hide it from the terminal.
        names = ", ".join(one if one.isprintable() else repr(one) for one in unasked)
        raise FlowtrainError(
            f"{source}: names code that flowtrain would import and run: {names}. "
            f"If you trust where it came from, add {flag}"
        )
