"""Words for a command that cannot be measured. Each follows its subject, as in "the command hangs"."""

import re
import shlex
import signal
from pathlib import Path

from flowtrain.compare.project.copies import Copy

FEWEST_STEPS = 8  # to record, warm up and profile
NO_OPTIMIZER = "never steps an optimizer (a torch.optim.Optimizer), so it has no steps to time"
UNWATCHED = (
    "starts a Python that cannot be watched, so it was stopped before it could write anything. "
    "Do not give Python -I, -E or -S, and in a wrapper add to PYTHONPATH: PYTHONPATH=.:$PYTHONPATH"
)
REFUSED = "was stopped, because it {} in a way that cannot be diverted. Have it write inside the project"
_LINES, _FRAMES, _LONGEST_LINE = 8, 4, 300
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_OURS = re.compile(r'^ *File "[^"]*flowtrain_watcher/.*\n(    .*\n)*', re.MULTILINE)


def too_short(steps: int) -> str:
    taken = f"{steps} optimizer step{'s' * (steps != 1)}"
    return f"ends too soon, after {taken}. It needs at least {FEWEST_STEPS}"


def describe_exit(code: int | None, output: str) -> str:
    """`code` is None if it has not ended."""
    if "EOFError: EOF when reading a line" in output or "BdbQuit" in output:
        cause = "waits for input, which a measured command does not get"
    elif code is None:
        cause = "hangs"
    elif code == 0:
        cause = NO_OPTIMIZER
    elif code > 0:
        cause = f"exited with code {code}"
    else:
        cause = f"died: {signal.strsignal(-code)}"
        cause += ", perhaps for lack of memory; both sides are in memory at once" * (code == -signal.SIGKILL)
    before, crash, stack = output.rpartition("Fatal Python error")
    return cause + (last_lines(before) + frames(stack) if crash else last_lines(output))


def last_lines(output: str) -> str:
    # torchrun ends with a long summary of its own, which would push out the script's error.
    output = re.split(r"\n[WE]\d{4} .*torch/distributed/elastic", output)[0]
    lines = [_CONTROLS.sub("", line).rstrip() for line in _OURS.sub("", output).splitlines()]
    shown = [line[:_LONGEST_LINE] for line in lines if line.strip(" ^~")][-_LINES:]
    return ". Its last lines:" + "".join(f"\n  {line}" for line in shown) if shown else ""


def frames(stack: str) -> str:
    """The innermost frames of a stack that faulthandler printed, without torch's and the watcher's."""
    lines = [line for line in stack.splitlines() if line.startswith("  File ")]
    lines = [line for line in lines if "flowtrain_watcher/" not in line and "/torch/" not in line]
    return "\nIt was in:" + "".join(f"\n{line}" for line in lines[:_FRAMES]) if lines else ""


def advice_to_link(copy: Copy, fault: str) -> str:
    """Suggests --link if the fault names something that git ignores, and that the copy lacks."""
    for name in copy.project.ignored:
        is_named = re.search(rf"(?<![\w-]){re.escape(Path(name).name)}(?![\w-])", fault.splitlines()[-1])
        if is_named and not (copy.root / name).exists():
            path = copy.project.root / name
            path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            option = shlex.join(["--link", str(path)])
            return f"\nGit ignores {name}, so the copy that it runs in lacks it. Add: {option}"
    return ""
