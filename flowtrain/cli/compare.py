"""`flowtrain compare`"""

import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from flowtrain.cli import compare_options
from flowtrain.compare.analysis.recorded_runs import is_run_directory, read_run
from flowtrain.compare.comparison import compare_revisions
from flowtrain.compare.project.repository import WORKING_TREE, Repository
from flowtrain.compare.runs import compare_runs
from flowtrain.errors import FlowtrainError
from flowtrain.paths import user_path

_ABOUT = """Is B slower than A, where, and did the results change? Two revisions are run in turns.
They run the command after --, which may be any PyTorch training script, or else `flowtrain train`.
With one revision, B is the working tree. Two run directories are set side by side.

examples:
  flowtrain compare HEAD~1 HEAD --link data -- python train.py
  flowtrain compare HEAD HEAD --b "--workers 4" -- python train.py
  flowtrain compare HEAD HEAD --python-a old/bin/python --python-b new/bin/python -- python train.py
  flowtrain compare main experiment=chairs data.root=FlyingChairs_release --html report.html
  flowtrain compare runs/monday runs/friday

exit codes: 0 same or faster, 1 slower, 2 error, 3 numerics differ, 4 inconclusive"""


def main(arguments: Sequence[str]) -> int:
    parser = compare_options.make_paired_parser("compare", "A [B]", _ABOUT)
    parser.add_argument("--run", type=user_path, metavar="DIR", help="say what it means for this run's epoch")
    for name in "ab":
        only = f"for {name.upper()} only"
        parser.add_argument(
            f"--{name}",
            action="append",
            default=[],
            metavar="ARGUMENTS",
            help=f"more arguments, {only}; may be repeated",
        )
        parser.add_argument(
            f"--python-{name}", metavar="PYTHON", help=f"another environment's Python, {only}"
        )
    arguments, command = compare_options.split_command(arguments)
    options = parser.parse_intermixed_args(list(_joined(arguments)))
    names, overrides = compare_options.split_words(options.words)
    if len(names) not in (1, 2):
        given = f", not {' '.join(names)}" if names else ", as in: flowtrain compare HEAD~1 HEAD"
        raise FlowtrainError(f"expected one or two revisions, or two run directories{given}")
    own_arguments = _arguments(options.a, "--a", command), _arguments(options.b, "--b", command)
    pythons = _python(options.python_a, "--python-a"), _python(options.python_b, "--python-b")

    if not command and any(is_run_directory(user_path(name)) for name in names):
        if len(names) == 1:
            raise FlowtrainError(f"{names[0]} is a run directory; give a second one to set beside it")
        if overrides or options.run or options.epochs or any([*own_arguments, *pythons]):
            raise FlowtrainError(
                "nothing is run for two recorded runs, so overrides, --run, --epochs "
                "and options for one side do not apply"
            )
        runs = compare_runs(*(read_run(user_path(name)) for name in names))
        compare_options.check_outputs(options)
        compare_options.deliver(options, "runs", runs)
        return 0

    if command and options.run:
        raise FlowtrainError("--run is for a run of flowtrain's own train, and does not go with a command")
    repository = Repository(options.repo, is_flowtrain=not command)
    settings = compare_options.read_paired_settings(options, repository, command, overrides)
    settings = replace(settings, arguments=own_arguments, pythons=pythons)
    revisions = [*map(repository.resolve, names), WORKING_TREE][:2]
    run = read_run(options.run) if options.run else None
    compare_options.check_outputs(options)
    comparison = compare_revisions(repository, revisions, settings, run)
    compare_options.deliver(options, "revisions", comparison)
    return comparison.exit_code


def _joined(arguments: Sequence[str]) -> Iterator[str]:
    """argparse would take the second word of `--b --amp` for an option."""
    words = iter(arguments)
    for word in words:
        yield f"{word}={next(words, '')}" if word in ("--a", "--b") else word


def _arguments(given: list[str], option: str, command: list[str]) -> list[str]:
    """A command's arguments are split as a shell would. An override of flowtrain's own stays one word."""
    try:
        return [word for text in given for word in shlex.split(text)] if command else given
    except ValueError as error:
        raise FlowtrainError(f"{option}: {str(error).lower()}") from error


def _python(given: str | None, option: str) -> Path | None:
    """The path is not resolved, since a virtual environment's Python is a link to another."""
    if given is None:
        return None
    path = user_path(given)
    found = shutil.which(
        path / "bin" / "python" if path.is_dir() else path if "/" not in given else path.absolute()
    )
    if found is None:
        raise FlowtrainError(f"{option} {given}: no such Python")
    return Path(found).absolute()
