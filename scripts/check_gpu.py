"""Everything that takes a GPU, in 8 minutes at most.

It runs from a checkout, with torch, NumPy and CuPy; the steps that train need all of flowtrain's
packages but Hydra.
Each step is a process of its own, since a CUDA fault spoils all later work in a process.
Usage: python scripts/check_gpu.py [STEP ...]
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
TOTAL_SECONDS = 475
# A module, its function, and the most seconds that it may take. The slow and least needed go last.
STEPS = {
    "parity": ("gpu_checks", "parity", 120),
    "stream": ("gpu_checks", "side_stream", 40),
    "graph": ("gpu_checks", "graph_capture", 40),
    "huge": ("gpu_checks", "past_32_bits", 40),
    "memcheck": ("gpu_checks", "first_use", 60),
    "racecheck": ("gpu_checks", "first_use", 60),
    "switches": ("gpu_training", "switches", 120),
    "run": ("gpu_training", "whole_run", 60),
    "memory": ("gpu_training", "memory", 30),
    "step": ("gpu_training", "step_times", 240),
    "roofline": ("gpu_timings", "roofline", 60),
    "eager": ("gpu_timings", "beside_eager", 60),
    "tiles": ("gpu_timings", "sweep_tiles", 90),
    "compiled": ("gpu_timings", "beside_compiled", TOTAL_SECONDS),
}
SANITIZER_TOOLS = ("memcheck", "racecheck")


def run_step(name: str, seconds_left: float) -> str:
    module, function, limit = STEPS[name]
    command = [sys.executable, "-u", "-c", f"import {module}; {module}.{function}()"]
    paths = [str(SCRIPTS), str(SCRIPTS.parent), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    if name in SANITIZER_TOOLS:
        sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
        if not sanitizer:
            return "skipped: compute-sanitizer was not found"
        command = [sanitizer, "--tool", name, "--error-exitcode", "1", *command]
        # Inside torch's pooled blocks, an access past a tensor's end would pass.
        environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    code, output = run_limited(command, environment, min(limit, seconds_left))
    print(output, end="", flush=True)
    if name in SANITIZER_TOOLS and "Device not supported" in output:
        return "skipped: compute-sanitizer does not support this device or sandbox"
    if code is None:
        return "cut short" if module == "gpu_timings" or name == "step" else "FAILED: out of time"
    return "FAILED" if code else "passed"


def run_limited(command: list[str], environment: dict[str, str], seconds: float) -> tuple[int | None, str]:
    """The exit code, or None if time ran out. No child outlives it, not even the compiler's workers."""
    process = subprocess.Popen(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    try:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=max(seconds, 0))
        code = process.poll()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return code, process.communicate()[0]


def main() -> int:
    deadline = time.monotonic() + TOTAL_SECONDS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"default: {' '.join(STEPS)}")
    names = parser.parse_args().steps or list(STEPS)
    if unknown := [name for name in names if name not in STEPS]:
        parser.error(f"no step is called {unknown[0]!r}; choose from {', '.join(STEPS)}")

    import torch  # late, so that --help does not wait for it

    if not torch.cuda.is_available():
        parser.exit(2, f"error: torch {torch.__version__} sees no GPU; `flowtrain doctor` says why\n")
    print(f"torch {torch.__version__}, {torch.cuda.get_device_name()}")
    outcomes = {}
    for name in names:
        print(f"\n== {name}", flush=True)
        outcomes[name] = run_step(name, deadline - time.monotonic())
    print("\n" + "\n".join(f"{name:<11}{outcome}" for name, outcome in outcomes.items()))
    return 2 if any(outcome.startswith("FAILED") for outcome in outcomes.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
