"""`flowtrain compare`"""

from collections.abc import Sequence

from flowtrain.cli import experiments
from flowtrain.compare.comparison import compare_revisions
from flowtrain.compare.recorded import is_run_directory, read_run
from flowtrain.compare.reports.revisions import report_revisions
from flowtrain.compare.reports.runs import report_runs
from flowtrain.compare.repository import WORKING_TREE, Repository
from flowtrain.compare.runs import compare_runs
from flowtrain.errors import FlowtrainError
from flowtrain.paths import user_path

_ABOUT = """Is B slower than A, where, and did the results change? Two revisions are run in turns.
With one revision, B is the working tree. Two run directories are set side by side.

examples:
  flowtrain compare HEAD~1 HEAD
  flowtrain compare main experiment=chairs data.root=FlyingChairs_release --html report.html
  flowtrain compare runs/monday runs/friday

exit codes: 0 same or faster, 1 slower, 2 error, 3 numerics differ, 4 inconclusive"""


def main(arguments: Sequence[str]) -> int:
    parser = experiments.make_parser("compare", "A [B]", _ABOUT)
    parser.add_argument("--run", type=user_path, metavar="DIR", help="say what it means for this run's epoch")
    options = parser.parse_intermixed_args(arguments)
    names, overrides = experiments.split_words(options.words)
    if len(names) not in (1, 2):
        given = f", not {' '.join(names)}" if names else ", as in: flowtrain compare HEAD~1 HEAD"
        raise FlowtrainError(f"expected one or two revisions, or two run directories{given}")
    settings = experiments.read_settings(options, overrides)

    if any(is_run_directory(user_path(name)) for name in names):
        if len(names) == 1:
            raise FlowtrainError(f"{names[0]} is a run directory; give a second one to set beside it")
        if overrides or options.run or options.epochs:
            raise FlowtrainError(
                "nothing is run for two recorded runs, so overrides, --run and --epochs do not apply"
            )
        runs = compare_runs(*(read_run(user_path(name)) for name in names))
        experiments.check_outputs(options)
        experiments.deliver(options, "runs", runs, report_runs(runs))
        return 0

    repository = Repository(options.repo)
    revisions = [*map(repository.resolve, names), WORKING_TREE][:2]
    run = read_run(options.run) if options.run else None
    experiments.check_outputs(options)
    comparison = compare_revisions(repository, revisions, settings, run)
    experiments.deliver(options, "revisions", comparison, report_revisions(comparison))
    return comparison.exit_code
