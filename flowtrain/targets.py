"""Build a part that a config names by `_target_`, and report a mistake in it as the user's own."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from flowtrain.errors import FlowtrainError, PartError, require, what_ran_out_of_memory
from flowtrain.paths import PACKAGE_DIR

TARGET = "_target_"
Part = dict[str, Any]  # a config section that holds `_target_` and the arguments for it
FOOTAGE = "flowtrain.Footage"  # the class of data=frames
# A stored file may name these without trust_code. A prefix would also reach our modules' imports, like `os`.
OWN_CLASSES = (
    *("flowtrain.FlowPairs", FOOTAGE),
    "flowtrain.PWCNet",
    "flowtrain.PWCNetFar",
    "flowtrain.PWCNetRecurrent",
    "flowtrain.PWCNetSmall",
    *("flowtrain.MultiscaleLoss", "flowtrain.UnlabelledLoss", "flowtrain.Schedule", "flowtrain.Soap"),
)
_PLUMBING = ("hydra", "omegaconf", "importlib", "contextlib")


def maker(key: str, part: Mapping[str, Any]) -> Callable[..., Any]:
    """Import the class or function of the section `key`, and bind its arguments. This runs its module."""
    from hydra.utils import instantiate  # here, since `import flowtrain` must not need Hydra

    for place, name in foreign_targets(key, part):
        if "${" not in name:
            expected = "MODULE.NAME, such as my_net.Net for the class Net in my_net.py"
            require(bool(re.fullmatch(r"[^./:]+(\.[^./:]+)+", name)), f"{place}.{TARGET}", expected, name)
        search_current_folder_for(name)
    with blaming(key, part):
        # The config is resolved already, and `instantiate` would resolve it twice more.
        return instantiate(escaped(escaped(dict(part))), _partial_=True, _convert_="all")


def search_current_folder_for(name: str) -> None:
    """Put it first, as Python does for a script. It may be a download, so built-in parts leave it out."""
    if name.partition(".")[0] not in sys.modules and (folder := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)


def build(key: str, part: Mapping[str, Any], *arguments: Any, **keywords: Any) -> Any:
    make = maker(key, part)
    with blaming(key, part):
        return make(*arguments, **keywords)


def parameters_of(make: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Those of a maker's class or function that the config leaves open."""
    function, given = (make.func, make.keywords) if isinstance(make, partial) else (make, {})
    return {name: one for name, one in inspect.signature(function).parameters.items() if name not in given}


def escaped(value: Any) -> Any:
    """Make `${...}` plain text, or a stored ${oc.env:NAME} would copy the environment into the new run."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def foreign_targets(key: str, value: Any, is_argument: bool = False) -> Iterator[tuple[str, str]]:
    """The dotted key and the name of each `_target_` within `value`, at any depth, that is not our own."""
    if isinstance(value, Mapping):
        if TARGET in value and value[TARGET] not in OWN_CLASSES:
            yield key, str(value[TARGET])
        for name, item in value.items():
            if name != TARGET:
                yield from foreign_targets(f"{key}.{name}".lstrip("."), item, is_argument or TARGET in value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from foreign_targets(key, item, is_argument)
    elif is_argument and "${" in str(value):  # if it were resolved, ${oc.create:} could make a target
        yield key, str(value)


@contextmanager
def blaming(key: str, part: Mapping[str, Any], occasion: str = "") -> Iterator[None]:
    """Turn an exception into a short error, with the lines of the user's code that led to it."""
    try:
        yield
    except FlowtrainError:
        raise
    except (Exception, SystemExit) as error:  # as from a module that parses the command line on import
        if what_ran_out_of_memory(error):
            raise
        cause: BaseException = error
        while cause.__cause__ and _is_plumbing(_frames(cause)[-1][0]):
            cause = cause.__cause__
        theirs = [place for module, place in _frames(cause) if _is_the_user_s(module, place.filename)]
        name = f"{part[TARGET]}, {occasion}" if occasion else part[TARGET]
        summary = f"{key}: {name}: {_describe(cause, str(part[TARGET]))}"
        raise PartError("\n".join([summary, "".join(traceback.format_list(theirs))]).rstrip()) from error


def _describe(error: BaseException, target: str) -> str:
    """Hydra looks for a missing class as a module, and Python then only says "is not a package"."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        parent, _, name = error.name.rpartition(".")
        if file := getattr(sys.modules.get(parent), "__file__", None):
            return f"{parent} ({file}) has nothing named {name}"
        if error.name == target.partition(".")[0]:
            return f"{error}; it is neither installed nor in the current folder, {Path.cwd()}"
    return f"{type(error).__name__}: {error}"


def _frames(error: BaseException) -> list[tuple[str, traceback.FrameSummary]]:
    """Each with the name of its module."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return list(zip(modules, traceback.extract_tb(error.__traceback__), strict=True))


def _is_plumbing(module: str) -> bool:
    return module.partition(".")[0] in _PLUMBING


def _is_the_user_s(module: str, file: str) -> bool:
    is_torch = module.partition(".")[0] == "torch"
    return not (_is_plumbing(module) or is_torch or Path(file).is_relative_to(PACKAGE_DIR))
