"""What else differs between two sides, and what a comparison could not see."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from flowtrain.dotted_keys import flatten
from flowtrain.paths import SOURCE_FOLDERS

ABSENT = "(absent)"
_CHOSEN_AMONG = ("kernels/", "configs/", "flowtrain/ops/", "flowtrain/models/", "flowtrain/data/")
_NATIVE = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".rs")
_REQUIREMENTS = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|(requirements|constraints).*\.txt|environment\.ya?ml|.*\.lock"
)


@dataclass(frozen=True)
class Difference:
    key: str
    a: Any
    b: Any


def differences(a: Mapping[str, Any], b: Mapping[str, Any], ignored: Sequence[str] = ()) -> list[Difference]:
    """Compares nested mappings by their dotted keys. `ignored` names keys of the top level."""
    flat_a, flat_b = dict(flatten(a)), dict(flatten(b))
    pairs = (Difference(key, flat_a.get(key, ABSENT), flat_b.get(key, ABSENT)) for key in flat_a | flat_b)
    return [pair for pair in pairs if pair.a != pair.b and pair.key.partition(".")[0] not in ignored]


def packages(path: Sequence[str]) -> dict[str, str]:
    """The version of each package that a Python with this sys.path would import."""
    found: dict[str, str] = {}
    for package in metadata.distributions(path=list(path)):
        if "Name" in (about := package.metadata):
            found.setdefault(about["Name"].lower().replace("_", "-"), about["Version"])
    return dict(sorted(found.items()))


def files_not_run(
    changed_files: Sequence[str], facts: Sequence[Mapping[str, Any]], is_own: bool
) -> list[str]:
    """The changed sources that neither side used. In flowtrain, only those that a config chooses among."""
    used = {name for side in facts for name in side["files_used"]}
    idle = [name for name in changed_files if name not in used]
    if not is_own:
        return [name for name in idle if name.endswith((".py", *_NATIVE))]
    chosen_among = (name for name in idle if name.startswith(_CHOSEN_AMONG))
    return [name for name in chosen_among if not name.endswith((".md", "__init__.py"))]


def misses_the_change(changed_files: Sequence[str], not_run: Sequence[str], is_own: bool) -> bool:
    """Whether the same code was timed twice, though the change is one to training."""
    if is_own:
        sources = [name for name in changed_files if name.partition("/")[0] in SOURCE_FOLDERS]
        return bool(not_run) and len(not_run) == sum(not name.endswith(".md") for name in sources)
    # A build that was made beforehand serves both sides. One made at the start reads at least one source.
    native = [name for name in changed_files if name.endswith(_NATIVE)]
    return bool(native) and set(native) <= set(not_run)


def changed_requirements(changed_files: Sequence[str]) -> list[str]:
    return [name for name in changed_files if _REQUIREMENTS.fullmatch(name.rpartition("/")[2])]
