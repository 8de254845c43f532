"""What else differs between two sides, and what a comparison could not see."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

ABSENT = "(absent)"
_BACKENDS = ("cuda", "cpu", "reference")
_REQUIREMENTS = ("pyproject.toml", "scripts/constraints.txt")


@dataclass(frozen=True)
class Difference:
    key: str
    a: Any
    b: Any


def differences(a: Mapping[str, Any], b: Mapping[str, Any], ignored: Sequence[str] = ()) -> list[Difference]:
    """By dotted key. `ignored` names keys of the top level."""
    flat_a, flat_b = dict(_flatten(a)), dict(_flatten(b))
    pairs = (Difference(key, flat_a.get(key, ABSENT), flat_b.get(key, ABSENT)) for key in flat_a | flat_b)
    return [pair for pair in pairs if pair.a != pair.b and pair.key.partition(".")[0] not in ignored]


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def kernels_not_run(changed_files: Sequence[str], facts: Sequence[Mapping[str, Any]]) -> list[str]:
    """Changed kernel sources that neither side opened, and the Python of backends that neither used."""
    read = {name for side in facts for name in side["kernels_read"]}
    unused = tuple(set(_BACKENDS) - {side["backend"] for side in facts})

    def is_idle(path: PurePosixPath) -> bool:
        if path.parts[0] == "kernels":
            return str(path) not in read and path.suffix not in (".md", ".txt")
        return str(path.parent) == "flowtrain/ops" and path.stem.startswith(unused)

    return [name for name in changed_files if is_idle(PurePosixPath(name))]


def changed_requirements(changed_files: Sequence[str]) -> list[str]:
    return [name for name in changed_files if name in _REQUIREMENTS]
