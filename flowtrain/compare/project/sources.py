"""Did each side run its own revision? A false "same" is the worst answer, so a doubt is a refusal."""

import filecmp
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from flowtrain.compare.project.sides import Side, SideError

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def files_used(side: Side, seen: dict[str, Any], by_calls: bool) -> list[str]:
    """The files of its copy that a side used. With `by_calls`, importing a file is not yet using it."""
    opened = [path for path in seen["opened"] if not (by_calls and path.endswith((".py", ".pyc")))]
    paths = map(Path, [*opened, *seen["called"], *([] if by_calls else seen["modules"].values())])
    root = side.copy.root
    return sorted({path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root)})


def check_python(side: Side, prefix: str) -> None:
    """Refuses a side whose wrapper chose another Python than the one that the user named."""
    if side.python:
        near = side.python.parent.parent.resolve()
        linked = near if (near / "pyvenv.cfg").exists() else side.python.resolve().parent.parent
        if Path(prefix).resolve() not in (near, linked):
            advice = "Have the command call plain `python`"
            raise SideError(side, f"trains with the Python in {prefix}, and not with {side.python}. {advice}")


def check_sources(side: Side, seen: dict[str, Any], changed: Sequence[str]) -> None:
    for name, stranger in _stand_ins(side, seen, changed):
        own = side.copy.root / name
        if stranger.is_file() and not (own.is_file() and filecmp.cmp(own, stranger, shallow=False)):
            raise SideError(
                side,
                f"uses {stranger} in place of its own {name}, so the comparison would not show that change. "
                "Use relative paths, and install the project as editable (pip install -e) or not at all",
            )


def _stand_ins(side: Side, seen: dict[str, Any], changed: Sequence[str]) -> Iterator[tuple[str, Path]]:
    """Yields each changed file in whose place the side used the working tree's, or an installed one."""
    root, original = side.copy.root, side.copy.project.root
    used = {Path(path).resolve() for path in (*seen["opened"], *seen["modules"].values(), *seen["libraries"])}
    for name in changed:
        if original / name in used and root / name not in used:
            yield name, original / name
        for module in _module_names(root, name):
            if (found := seen["modules"].get(module)) and not Path(found).resolve().is_relative_to(root):
                yield name, Path(found)


def _module_names(root: Path, name: str) -> Iterator[str]:
    """Yields the names by which an installed copy of this file would be imported."""
    parts = Path(name).with_suffix("").parts if name.endswith(".py") else ()
    parts = parts[:-1] if parts[-1:] == ("__init__",) else parts
    for start in range(len(parts)):
        above = root.joinpath(*parts[:start])
        is_a_root = above.name in ("src", "lib", "python") or any(
            (above / one).exists() for one in _BUILD_FILES
        )
        is_top = not start or (is_a_root and not (above / "__init__.py").exists())
        if is_top and parts[start] not in sys.stdlib_module_names:
            yield ".".join(parts[start:])
