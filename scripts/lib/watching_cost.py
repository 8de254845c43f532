"""How much time does being watched add to a step?

The cost lies in calls, not in the size of tensors, and 1% of a whole step is lost in a machine's noise.
So each script is shrunk to steps of a few milliseconds that make the same calls, and times them itself.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from lib.calibration import MARK, source

_TRIES, _STEPS = 4, 400
_SHRINKING = {
    "bare_loop": [("(64,)", "(2,)"), ("3, 32, 32", "3, 8, 8")],
    "with_lightning": [("512, 64, 128", "16, 4, 16"), ("(640, 32)", "(64_000, 32)")],
    "own_function": [(", 64, mode", ", 8, mode")],
}
_MARKS_A_STEP = {"bare_loop": 1, "with_lightning": 1, "own_function": 2}
_CLOCK = """import os, statistics, time
times, result = [], open({result!r}, "a")
def tick():
    times.append(time.perf_counter())
    if len(times) == {steps} * {marks}:
        starts = times[::{marks}]
        print(statistics.median(b - a for a, b in zip(starts, starts[1:])), file=result, flush=True)
        if "FLOWTRAIN_JOB" not in os.environ:  # flowtrain stops a watched one
            os._exit(0)
"""


def step_seconds(script: str) -> tuple[float, float]:
    """The median step, alone and under `flowtrain time`, in the least disturbed of several runs."""
    text = (
        source(script)
        .replace(MARK, "        tick()\n")
        .replace("\nimport torch\n", "\nimport torch\nfrom clock import tick\n")
    )
    for large, small in _SHRINKING[script]:
        assert large in text, f"{script} no longer holds {large}"
        text = text.replace(large, small)
    alone = [sys.executable, "train.py"]
    watched = [sys.executable, "-m", "flowtrain", "time", "--steps", str(_STEPS + 50), "--", *alone]
    with TemporaryDirectory() as folder:
        project, result = Path(folder, "project"), Path(folder, "seconds")
        project.mkdir()
        (project / "train.py").write_text(text)
        clock = _CLOCK.format(steps=_STEPS, marks=_MARKS_A_STEP[script], result=str(result))
        (project / "clock.py").write_text(clock)

        def run(command: list[str]) -> float:
            result.unlink(missing_ok=True)
            subprocess.run(command, cwd=project, capture_output=True, check=True)
            return float(result.read_text())

        pairs = [(run(alone), run(watched)) for _ in range(_TRIES)]
    return min(one for one, _ in pairs), min(one for _, one in pairs)
