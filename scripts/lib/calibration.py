"""What calibrate_compare.py plants in its three scripts, and how it disturbs the machine."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from lib.planted_commits import Edit, products

SCRIPTS = ("bare_loop", "with_lightning", "own_function")
MARK = "        # planted here\n"
# Where each script's mark is: the phase and the module.
PLACES = {
    "bare_loop": ("forward", "head"),
    "with_lightning": ("forward", "head"),
    "own_function": ("backward", "gate"),
}
# One core's worth, in bursts, which is harder to cancel than a steady load.
_NEIGHBOUR = """import random, time
while True:
    until = time.time() + random.uniform(0.5, 5)
    while time.time() < until: pass
    time.sleep(random.uniform(0.5, 5))"""
# Times the planted work within the script's own steps, with no flowtrain, and adjusts it to the fraction.
_FITTING = """import os, time, torch
count, calls, worked, began = 20, 0, 0.0, 0.0
def work():
    global count, calls, worked, began
    calls, start = calls + 1, time.perf_counter()
    if calls in (20, 60, 260):
        if began:
            exact = count * 0.034 * (start - began - worked) / worked
            count = max(1, round(exact))
        if calls == 260:
            print("products:", exact / 0.034, flush=True)
            os._exit(0)
        worked, began = 0.0, start
    PRODUCTS
    worked += time.perf_counter() - start
""".replace("PRODUCTS", products(0).replace("range(0)", "range(count)"))
_WRONG = """

class Wrong(torch.autograd.Function):
    forward = staticmethod(lambda context, tensor: tensor.clone())
    backward = staticmethod(lambda context, gradient: 1.02 * gradient)


def main("""


def source(script: str) -> str:
    return (Path(__file__).with_name("subjects") / f"{script}.py").read_text()


@cache
def _products_in_a_step(script: str) -> float:
    with TemporaryDirectory() as folder:
        Path(folder, "fitting.py").write_text(_FITTING)
        Path(folder, "train.py").write_text(
            source(script).replace(MARK, "        __import__('fitting').work()\n")
        )
        done = subprocess.run(
            [sys.executable, "train.py"], cwd=folder, capture_output=True, text=True, check=True
        )
    return float(re.findall(r"products: (\S+)", done.stdout)[0])


def more_work(script: str, fraction: float) -> Edit:
    return "train.py", MARK, f"{MARK}        {products(round(fraction * _products_in_a_step(script)))}\n"


def harmless(number: int) -> Edit:
    """Code of another length each time, so that the two sides are not one and the same text."""
    return "train.py", "\n\ndef main(", f"\n\nNOTE_{number} = {'-' * 7 * number!r}\n\n\ndef main("


def wrong_gradient(script: str) -> list[Edit]:
    """Makes the gradient 2% too large in the module that holds the mark."""
    if script == "own_function":
        return [("train.py", "return gradient * gate", "return 1.02 * gradient * gate")]
    return [
        ("train.py", "\n\ndef main(", _WRONG),
        ("train.py", MARK, f"{MARK}        features = Wrong.apply(features)\n"),
    ]


@contextmanager
def busy_neighbour(_log: Path) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", _NEIGHBOUR]) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def one_frozen_round(log: Path) -> Iterator[None]:
    """Holds whichever side is taking a step for three seconds, in the middle of the second round."""

    def freeze() -> None:
        while not log.exists() or "round 1" not in log.read_text():
            time.sleep(0.5)
        while True:  # until one side waits for the other, as it does only when both are ready
            time.sleep(0.5)
            sides = [one for one in psutil.Process().children(recursive=True) if _trains(one)]
            if any(one.status() == psutil.STATUS_STOPPED for one in sides):
                break
        time.sleep(4)
        # The turn's own SIGCONT may undo a single stop.
        deadline = time.monotonic() + 3
        held = next((one for one in sides if one.status() != psutil.STATUS_STOPPED), sides[0])
        while time.monotonic() < deadline:
            os.kill(held.pid, signal.SIGSTOP)
            time.sleep(0.02)
        os.kill(held.pid, signal.SIGCONT)

    threading.Thread(target=freeze, daemon=True).start()
    yield


def _trains(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.cmdline()[1:] == ["train.py"]
    return False
