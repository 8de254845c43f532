"""`flowtrain history`"""

from collections.abc import Sequence

from flowtrain.cli import compare_options
from flowtrain.compare.history import trace_history
from flowtrain.compare.project.repository import Repository
from flowtrain.errors import FlowtrainError

_ABOUT = """Find every commit after A, up to B, at which the time or the results changed.
Each is compared with its parent. Measurements are kept, so a second call measures only what is new.

examples:
  flowtrain history v1.0..HEAD --html history.html -- python train.py
  flowtrain history HEAD~12..HEAD model=pwcnet

exit codes: 0 none is slower, 1 one is slower, 2 error, 3 one changed the numerics, 4 one has no verdict"""


def main(arguments: Sequence[str]) -> int:
    parser = compare_options.make_paired_parser("history", "A..B", _ABOUT)
    parser.add_argument("--fresh", action="store_true", help="measure every commit again")
    arguments, command = compare_options.split_command(arguments)
    options = parser.parse_intermixed_args(arguments)
    names, overrides = compare_options.split_words(options.words)
    first, dots, last = names[0].partition("..") if len(names) == 1 else ("", "", "")
    if not (first and dots) or last.startswith("."):
        raise FlowtrainError("expected a range of commits, as in: flowtrain history HEAD~12..HEAD")
    repository = Repository(options.repo, is_flowtrain=not command)
    ends = repository.resolve(first), repository.resolve(last or "HEAD")
    settings = compare_options.read_paired_settings(options, repository, command, overrides)
    compare_options.check_outputs(options)
    result = trace_history(repository, *ends, settings, options.fresh)
    compare_options.deliver(options, "history", result)
    return result.exit_code
