"""`flowtrain bisect`"""

from collections.abc import Sequence

from flowtrain.cli import compare_options
from flowtrain.compare.bisection import bisect
from flowtrain.compare.project.repository import Repository
from flowtrain.errors import FlowtrainError

_ABOUT = """Find the commit between GOOD and BAD that brought a slowdown or changed the results.
Commits that do not run are skipped, and the culprit is confirmed against its parent.

examples:
  flowtrain bisect v1.0 HEAD -- python train.py
  flowtrain bisect HEAD~8 HEAD --for numerics model=pwcnet

exit codes: 0 one commit found and confirmed, 2 error, 4 none or no single one"""


def main(arguments: Sequence[str]) -> int:
    parser = compare_options.make_paired_parser("bisect", "GOOD BAD", _ABOUT)
    parser.add_argument(
        "--for",
        dest="goal",
        choices=("auto", "time", "numerics"),
        default="auto",
        help="what to look for (auto: different results if BAD has them, or else a slowdown)",
    )
    arguments, command = compare_options.split_command(arguments)
    options = parser.parse_intermixed_args(arguments)
    names, overrides = compare_options.split_words(options.words)
    if len(names) != 2:
        raise FlowtrainError(
            "expected a good revision and a later, bad one, as in: flowtrain bisect HEAD~8 HEAD"
        )
    repository = Repository(options.repo, is_flowtrain=not command)
    settings = compare_options.read_paired_settings(options, repository, command, overrides)
    good, bad = map(repository.resolve, names)
    compare_options.check_outputs(options)
    result = bisect(repository, good, bad, settings, options.goal)
    compare_options.deliver(options, "bisection", result)
    return result.exit_code
