"""`flowtrain time`"""

from collections.abc import Sequence

from flowtrain.cli import compare_options
from flowtrain.compare.project.repository import GitError, Project, Repository
from flowtrain.compare.timing import time_command
from flowtrain.errors import FlowtrainError

_ABOUT = """Where does a PyTorch training script's time go? It runs unedited, in a temporary copy of
your project, and is stopped when enough steps have been timed.

examples:
  flowtrain time -- python train.py --batch-size 64
  flowtrain time --link data --html time.html -- torchrun --nproc-per-node 2 train.py

exit codes: 0 timed, 2 error"""


def main(arguments: Sequence[str]) -> int:
    parser = compare_options.make_parser("time", "[options] -- COMMAND", _ABOUT)
    parser.add_argument("--budget", metavar="TIME", default="20s", help="stop timing after this long (20s)")
    parser.add_argument("--steps", type=int, metavar="N", help="or after this many steps (500)")
    arguments, command = compare_options.split_command(arguments)
    options, rest = parser.parse_known_args(arguments)
    if rest or not command:
        raise FlowtrainError("expected the command after --, as in: flowtrain time -- python train.py")
    try:
        project: Project = Repository(options.repo, is_flowtrain=False)
    except GitError:
        project = Project(options.repo)
    settings = compare_options.read_settings(options, project, command)
    compare_options.check_outputs(options)
    timing = time_command(project, settings)
    compare_options.deliver(options, "timing", timing)
    return 0
