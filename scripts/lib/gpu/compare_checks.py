"""`flowtrain compare` with its default options, on commits that are planted in the CUDA source."""

import json
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

from flowtrain.training.speed import SpeedConfig
from lib.gpu.bench import Bench, Skipped
from lib.gpu.sample_files import chairs_recipe
from lib.gpu.timers import device_seconds
from lib.planted_commits import END, TRAIN, Edit, PlantedRepository, comment, in_cuda_backward
from lib.step_measures import Steps
from lib.subjects import bare_loop

_MORE_WORK = 30 / 29 - 1
_EMULATED: Edit = (
    TRAIN,
    END,
    "import torch\nfrom lib.gpu.rehearsal import emulate_the_kernels\nemulate_the_kernels([torch.float32])\n",
)


def wrong_kernel(bench: Bench) -> None:
    """One gradient is computed from the wrong input.

    That happens only at the finest level, which is larger than anything in the kernels' check at first use.
    """
    wrong = f"if ({_at_the_finest_level(bench)}) second_data = first_data;"
    report, _ = _compare(bench, in_cuda_backward(wrong), (3,), "--budget=1s", "--steps=2")
    bench.figures["first_tensor"] = first = report["numerics"]["first_tensor"]
    assert first.startswith("correlation backward at level 2"), f"it blames {first}"


def slower_kernel(bench: Bench) -> None:
    """The last block of one launch in each step spins for 3.4% of the step's time."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:  # whose GPU memory then goes
        cycles = pool.submit(_cycles_of_more_work, bench).result()
    spin = f"if ({_at_the_finest_level(bench)} && blockIdx.x == gridDim.x - 1) "
    spin += f"for (const i64 begun = clock64(); clock64() - begun < {cycles};) {{}}"
    report, seconds = _compare(bench, in_cuda_backward(spin), bench.pick((1,), rehearsal=(0, 1, 4)))
    changed = [one["operator"] for one in report["operators"] if one["time_changed"]]
    bench.figures |= {"phase": report["phase"], "operators": changed[:3]}
    assert bench.is_rehearsal or (report["phase"], changed[:1]) == ("backward", ["correlation backward"])
    bench.aim("seconds to find 3.4%", seconds, most=120)


def same_code(number: int, bench: Bench) -> None:
    """A comment of another length each time, so that the two sides are not one and the same text."""
    if bench.is_rehearsal:
        raise Skipped("false alarms are a matter of a GPU's noise, and slower-kernel rehearses the same code")
    _compare(bench, [comment(7 * number)], (0, 4))
    assert bench.figures["verdict"] != "faster", "a false alarm"


def own_script(bench: Bench) -> None:
    """`time` and `compare` on a script that knows nothing of flowtrain. The commit changes only gradients."""
    script = Path(bare_loop.__file__).read_text()
    repository = PlantedRepository(folder := Path("project").absolute(), {"train.py": script})
    main = "def main() -> None:\n"
    repository.commit(
        "Move it", ("train.py", main, f"{main}    torch.set_default_device('{bench.device}')\n")
    )
    repository.commit(
        "Planted", ("train.py", "# planted here", "features = features.detach().lerp(features, 2)")
    )
    command = ["--", sys.executable, "train.py"]
    assert "blocks.0" in bench.flowtrain("time", "--steps=20", *command, cwd=folder)
    options = ["--budget=1s", "--steps=2", "--json=../report.json"]
    bench.flowtrain("compare", "HEAD~1", "HEAD", *options, *command, codes=(3,), cwd=folder)
    report = json.loads(Path("report.json").read_text())
    bench.figures["first_tensor"] = first = report["numerics"]["first_tensor"]
    assert first.startswith("the gradient of blocks.2"), f"it blames {first}"


def _compare(
    bench: Bench, edits: list[Edit], codes: tuple[int, ...], *options: str
) -> tuple[dict[str, Any], float]:
    """The report, and the whole command's seconds."""
    (folder := Path("repository").absolute()).mkdir()
    repository = PlantedRepository(folder)
    if bench.is_rehearsal:
        repository.commit("Emulate the CUDA kernels", _EMULATED)
        options = "--budget=1s", "--steps=2"
    repository.commit("Planted", *edits)
    arguments = ["HEAD~1", "HEAD", *chairs_recipe(bench), *options, "--json=../report.json"]
    started = time.monotonic()
    try:
        bench.flowtrain("compare", *arguments, codes=codes, cwd=folder)
    finally:
        seconds, path = time.monotonic() - started, Path("report.json")
        report = json.loads(path.read_text()) if path.exists() else {}
        if "rounds" in report and not options:
            bench.figures |= {"verdict": report["verdict"], "change": report["change"]}
            bench.figures |= {"rounds": len(report["rounds"]), "seconds": seconds}
        bench.figures["numerics"] = report.get("numerics", {}).get("verdict")
    return report, seconds


def _at_the_finest_level(bench: Bench) -> str:
    return f"problem.height == {bench.pick(96, rehearsal=20)}"


def _cycles_of_more_work(bench: Bench) -> int:
    if bench.is_rehearsal:
        return 1000
    steps, cycles = Steps(SpeedConfig(), bench.device, 8, [384, 448]), 10_000_000
    steps(5)
    step_seconds = device_seconds(partial(steps, 20)) / 20
    return round(cycles * _MORE_WORK * step_seconds / device_seconds(partial(torch.cuda._sleep, cycles)))
