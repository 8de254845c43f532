"""What else differs between two sides, and what a comparison could not see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flowtrain.paths import SOURCE_FOLDERS
from flowtrain.training.continuation import flatten

ABSENT = "(absent)"
_CHOSEN_AMONG = ("kernels/", "configs/", "flowtrain/ops/", "flowtrain/models/", "flowtrain/data/")
_REQUIREMENTS = ("pyproject.toml", "scripts/constraints.txt")


@dataclass(frozen=True)
class Difference:
    key: str
    a: Any
    b: Any


def differences(a: Mapping[str, Any], b: Mapping[str, Any], ignored: Sequence[str] = ()) -> list[Difference]:
    """By dotted key. `ignored` names keys of the top level."""
    flat_a, flat_b = dict(flatten(a)), dict(flatten(b))
    pairs = (Difference(key, flat_a.get(key, ABSENT), flat_b.get(key, ABSENT)) for key in flat_a | flat_b)
    return [pair for pair in pairs if pair.a != pair.b and pair.key.partition(".")[0] not in ignored]


def files_not_run(changed_files: Sequence[str], facts: Sequence[Mapping[str, Any]]) -> list[str]:
    """Of those that a recipe or a backend chooses among, and that neither side used."""
    used = {name for side in facts for name in side["files_used"]}
    return [
        name
        for name in changed_files
        if name.startswith(_CHOSEN_AMONG)
        and name not in used
        and is_source(name)
        and not name.endswith("__init__.py")
    ]


def is_source(name: str) -> bool:
    return name.partition("/")[0] in SOURCE_FOLDERS and not name.endswith(".md")


def changed_requirements(changed_files: Sequence[str]) -> list[str]:
    return [name for name in changed_files if name in _REQUIREMENTS]
