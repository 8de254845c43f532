"""Choose a command, and turn its outcome into an exit code."""

import argparse
import io
import logging
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path

from tqdm import tqdm

from flowtrain.cli.signals import Interrupted, stopping_like_ctrl_c
from flowtrain.errors import FlowtrainError, StoppedError
from flowtrain.version import __version__

_COMMANDS = {
    "train": "train a network; with no arguments, a small one on generated frames",
    "evaluate": "score a checkpoint or stored predictions on benchmarks",
    "predict": "write the flow of two images, a folder of frames or a video",
    "show": "draw flow files as colours or arrows",
    "submit": "write a benchmark's test-set submission",
    "export": "write a checkpoint as ONNX",
    "check-data": "list a data set's missing and damaged files",
    "time": "show where any PyTorch training script's time goes",
    "compare": "did a commit change the speed or the results? Or set two recorded runs side by side",
    "bisect": "find the commit that brought a slowdown or changed the results",
    "history": "find every commit in a range at which the time changed",
    "doctor": "check the correlation's backends, and say how to fix a missing one",
}
_WITH_KEYS = ("train", "evaluate", "predict", "show", "submit", "export", "check-data")
_ERROR = 2
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments[:1] in (["-sc"], ["--shell-completion"]) and not (arguments := _for_completion(arguments)):
        return 0
    command = _parser().parse_args(arguments[:1]).command
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may be in any encoding
    with messages_above_progress_bars():
        try:
            # Imported late, so that --help does not wait for torch.
            module = import_module(f"flowtrain.cli.{command.replace('-', '_')}")
            # Training has its own handlers, which save the run between two steps.
            with nullcontext() if command == "train" else stopping_like_ctrl_c():
                return module.main(arguments[1:])
        except FlowtrainError as error:
            with suppress(OSError):  # the terminal may have hung up
                print(error if isinstance(error, StoppedError) else f"error: {error}", file=sys.stderr)
            return exit_code(error)
        except KeyboardInterrupt as stop:
            with suppress(OSError):
                print("interrupted", file=sys.stderr)
            if isinstance(stop, Interrupted) and command not in ("time", "compare", "bisect", "history"):
                return 128 + stop.signal_number
            return _INTERRUPTED
        except Exception:
            # Not the user's mistake, so the traceback stays. Python's own exit code, 1, is reserved.
            traceback.print_exc()
    return _ERROR


def exit_code(error: FlowtrainError) -> int:
    """After a signal, what a shell gives for a process that the signal killed."""
    return 128 + error.signal_number if isinstance(error, StoppedError) else _ERROR


def _for_completion(arguments: list[str]) -> list[str]:
    """Hydra's shell scripts know no commands, so take the command from the line that is being typed."""
    if not arguments[-1].startswith("query="):
        return ["train", *arguments]
    line = re.fullmatch(r"(?s)\s*(\S*)\s*(\S*)(.*)", os.environ.get("COMP_LINE", ""))
    assert line is not None
    program, command, rest = line.groups()
    if not rest:
        print(*(name for name in _COMMANDS if name.startswith(command)), sep="\n")
    os.environ["COMP_LINE"] = f"{Path(program).name}{rest}"
    return [command, *arguments] if rest and command in _WITH_KEYS else []


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="flowtrain",
        description="Train PWC-Net for optical flow.",
        epilog="`flowtrain COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"flowtrain {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        stream = sys.stderr if is_warning else sys.stdout
        with suppress(OSError):  # nobody may be reading any more
            tqdm.write(("warning: " if is_warning else "") + record.getMessage(), file=stream)
            stream.flush()


@contextmanager
def messages_above_progress_bars(*other_loggers: str) -> Iterator[None]:
    log, handler = logging.getLogger("flowtrain"), _Handler()
    loggers = (log, *map(logging.getLogger, other_loggers))
    without = [one for one in loggers if not any(isinstance(old, _Handler) for old in one.handlers)]
    for one in without:
        one.setLevel(logging.INFO)
        one.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)
            yield
    finally:
        for one in without:
            one.removeHandler(handler)
