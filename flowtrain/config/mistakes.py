"""Report a mistake in a config: refuse an unknown key with a suggestion, and shorten Hydra's errors."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

from flowtrain.config.files import NESTED, place_of
from flowtrain.config.layers import Layer
from flowtrain.config.schema import is_part, key_types, without_unions
from flowtrain.dotted_keys import flatten
from flowtrain.errors import FlowtrainError
from flowtrain.targets import TARGET, Part


def refuse_missing_keys(schema: type, from_files: Mapping[str, Any], typed: Iterable[str]) -> None:
    """Check the keys typed without a `+`. A class's arguments are whatever its file lists."""
    for key in typed:
        group = key.partition(".")[0]
        if group not in from_files:
            raise unknown_key(key, key_types(schema))
        if is_part(from_files.get(group)):
            given = [name for name, _ in flatten(from_files[group], f"{group}.")]
            if not any(f"{one}.".startswith(f"{key}.") or key.startswith(f"{one}.") for one in given):
                raise unknown_key(key, given, f"To add an argument, write +{key}=VALUE")


def refuse_code_as_option(schema: type, group: str, option: str) -> None:
    code = re.fullmatch(r"(.+)\.py(?::(\w+))?|(\w+(?:\.[A-Za-z_]\w*)+)", option)
    if code and Part in get_args(key_types(schema).get(group)):
        kind = code[2] or ("Net" if group == "model" else group.title())
        target = code[3] or f"{code[1].replace('/', '.').lstrip('.')}.{kind}"
        raise FlowtrainError(
            f"{group}={option} is not an option; for your own class, write {group}.{TARGET}={target}, "
            f"or {group}=FILE.yaml with {TARGET} and its arguments"
        )


def refuse_unknown_keys(
    schema: type, values: Mapping[str, Any], added: Collection[str], layers: Sequence[Layer]
) -> None:
    """Check the composed config. Of the keys `added` with a `+`, those at the top may be the user's own."""
    known = key_types(without_unions(schema, values))
    own = {key.partition(".")[0] for key in added} - known.keys() if "extra" in known else ()
    for key, _ in flatten(values):
        group = key.partition(".")[0]
        if key in known or group == "hydra" or known.get(group) == Part:
            continue
        if key == f"{group}.{TARGET}" and group in {name.partition(".")[0] for name in known}:
            raise FlowtrainError(
                f"{group}: this command takes only its built-in choices, not {values[group][TARGET]}"
            )
        if group not in own:
            error = unknown_key(key, [*key_types(schema), *[f"{group}.{TARGET}"] * (group in known)])
            file = next((one.file for one in reversed(layers) if key in dict(flatten(one.values))), None)
            if file and f"{key}.".startswith(f"{group}.{group}."):
                raise FlowtrainError(f"{place_of(Path(file), group)}: {NESTED.format(group)}")
            raise FlowtrainError(f"{place_of(Path(file), key)}: {error}") if file else error
        if _close_keys(key, known):
            raise unknown_key(key, known, f"To add a key of your own, write +extra.{key}=VALUE")


def unknown_key(key: str, known: Iterable[str], advice: str = "") -> FlowtrainError:
    close = _close_keys(key, known)
    hint = f"did you mean {' or '.join(close)}?" if close else "--show-config lists the keys."
    return FlowtrainError(f"unknown key {key}; {hint} {advice}".rstrip(". "))


def _close_keys(key: str, known: Iterable[str]) -> list[str]:
    last_parts = {name: name.rpartition(".")[2] for name in known if name != key}
    alike = difflib.get_close_matches(key.rpartition(".")[2], last_parts.values(), n=1, cutoff=0.75)
    close = difflib.get_close_matches(key, last_parts, n=1, cutoff=0.8)
    return close or [name for name, last in last_parts.items() if last in alike]


@contextmanager
def explaining_hydra_errors(chosen_in: Mapping[str, Path | None] | None = None) -> Iterator[None]:
    """Hydra's and OmegaConf's messages, without their internals. `chosen_in` has each choice's file."""
    try:
        yield
    except RecursionError as error:
        raise FlowtrainError("a config file includes itself, through its defaults list") from error
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if isinstance(error, MissingConfigException) and error.options:
            group, _, option = str(error.missing_cfg_file).rpartition("/")
            other = "install its plugin" if group.startswith("hydra/") else "give FILE.yaml"
            message = f"{group}={option} is unknown; choose one of {', '.join(error.options)}, or {other}"
            file = (chosen_in or {}).get(group)
            raise FlowtrainError(f"{place_of(file, group)}: {message}" if file else message) from error
        cause = error.__cause__ or error
        key = getattr(cause, "full_key", None)
        lines = str(cause if key or not str(error) else error).partition("Config search path:")[0].split("\n")
        message = f"{key}: {lines[0]:.200}" if key else " ".join(" ".join(lines).split())
        raise FlowtrainError(message) from error
