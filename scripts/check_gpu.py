"""Is flowtrain right and fast on this GPU? Needs a checkout and no network, and stops within 9 minutes.

Called again with the same --json FILE, it goes on with the steps that have not passed.
Exit codes: 0 every step passed or was skipped; 1 only speed targets were missed; 2 a step failed, or there
is no GPU; 3 the time ran out first.
"""

import argparse
import hashlib
import json
import multiprocessing
import platform
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any

STARTED = time.monotonic()
ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(1, str(ROOT))  # this checkout's flowtrain, whether or not one is installed

import torch  # noqa: E402
from lib.gpu.bench import put_on_python_path  # noqa: E402
from lib.gpu.runner import Outcome, run_steps  # noqa: E402
from lib.gpu.steps import STEPS  # noqa: E402

from flowtrain.atomic import write_bytes  # noqa: E402
from flowtrain.devices import choose_device  # noqa: E402
from flowtrain.errors import FlowtrainError  # noqa: E402
from flowtrain.profiling.provenance import describe_machine, describe_source  # noqa: E402

FORMAT_VERSION = 1
Report = dict[str, Any]


def describe_run(is_rehearsal: bool) -> Report:
    """What two calls must share for one to go on from the other."""
    source, patch = describe_source(ROOT)
    machine = describe_machine(choose_device("cpu" if is_rehearsal else "cuda"), "cuda")
    return {
        "format_version": FORMAT_VERSION,
        "device": "rehearsal on a CPU" if is_rehearsal else machine["hardware"]["gpu"]["name"],
        "commit": source["commit"],
        "uncommitted_changes": hashlib.sha256(patch).hexdigest()[:16] if patch else None,
        "versions": machine["versions"],
        "host": {key: machine["hardware"][key] for key in ("cpu", "cores")} | {"system": platform.system()},
    }


def earlier_steps(path: Path, run: Report) -> dict[str, Outcome]:
    """Those that an earlier call left in `path`, if it had the same code and machine."""
    if not path.exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
        steps, is_same_run = dict(stored["steps"]), all(stored.get(key) == run[key] for key in run)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise FlowtrainError(
            f"{path}: exists, and is not a report of this script; choose another file"
        ) from error
    if not is_same_run:
        raise FlowtrainError(f"{path}: holds the results of other code or another machine; remove it first")
    return steps


def print_outcome(name: str, outcome: Outcome) -> None:
    print(f"{name:<16}{outcome['status']}" + (f": {outcome['why']}" if "why" in outcome else ""))
    for target in outcome.get("targets", []):
        limit = f"at least {target['least']}" if "least" in target else f"at most {target['most']}"
        print(f"    {target['name']}: {target['measured']:.3g} ({limit})")
    for line in outcome.get("log", []):
        print(f"    | {line}")
    sys.stdout.flush()  # or a forked step would write it again


def exit_code(outcomes: list[Outcome]) -> int:
    failed = [outcome for outcome in outcomes if outcome["status"] == "failed"]
    if any("targets" not in outcome for outcome in failed):
        return 2
    return 3 if any(outcome["status"] == "not reached" for outcome in outcomes) else int(bool(failed))


def check(
    names: list[str], is_rehearsal: bool, path: Path | None, seconds: float, keep: Path | None = None
) -> int:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:  # see runner.py
        run = pool.submit(describe_run, is_rehearsal).result()
    steps = {name: {"status": "not reached"} for name in STEPS} | (earlier_steps(path, run) if path else {})
    # Steps that were never tried come before another try of one that failed.
    due = names or [n for status in ("not reached", "failed") for n in STEPS if steps[n]["status"] == status]

    def save() -> None:
        if path:
            rounded = json.loads(json.dumps(steps), parse_float=lambda text: float(f"{float(text):.4g}"))
            write_bytes(path, (json.dumps(run | {"steps": rounded}, indent=1) + "\n").encode())

    steps |= {name: {"status": "not reached"} for name in names}
    save()
    print(f"{run['device']}, torch {torch.__version__}", flush=True)
    put_on_python_path(ROOT / "scripts", ROOT)
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
    with (
        nullcontext(tempfile.mkdtemp(dir=keep.absolute()))
        if keep
        else tempfile.TemporaryDirectory() as scratch
    ):
        chosen = {name: STEPS[name] for name in due}
        for name, outcome in run_steps(chosen, is_rehearsal, Path(scratch), STARTED + seconds):
            steps[name] = outcome
            save()
            print_outcome(name, outcome)
    if left := [name for name in due if steps[name]["status"] == "not reached"]:
        advice = "Name only those to go on with them." if names else "The same command goes on with them."
        print(f"not reached: {' '.join(left)}" + (f"\n{advice}" if path else ""))
    return exit_code([steps[name] for name in names or STEPS])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"default: {' '.join(STEPS)}")
    parser.add_argument("--json", type=Path, metavar="FILE", help="written again after each step")
    parser.add_argument("--rehearse", action="store_true", help="small, on the CPU, with emulated kernels")
    parser.add_argument("--seconds", type=float, default=530, help="when to stop (%(default)s)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep each step's log and files in here")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.steps if name not in STEPS]:
        parser.error(f"no step is called {unknown[0]!r}; choose from {', '.join(STEPS)}")
    try:
        return check(options.steps, options.rehearse, options.json, options.seconds, options.keep)
    except FlowtrainError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
