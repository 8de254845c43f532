"""Two recorded runs side by side. Each is one observation, so this shows what differs and never why."""

import shlex
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Any

from flowtrain.compare.analysis.differences import Difference, differences
from flowtrain.compare.analysis.recorded_runs import RecordedRun
from flowtrain.profiling.pace import Slowdown, slowdown, usual_pace
from flowtrain.profiling.phases import AT_EPOCH_END

_NOT_OF_THE_WORK = ("format_version", "started", "arguments", "run_dir", "resume", "resumes", "launchers")
_COMPARE_A_PROJECT = ("flowtrain", "compare", "COMMIT_A", "COMMIT_B", "--", "flowtrain", "train")
_LEAST_DRIFT = 0.03
_STALL = 3  # times the median step
_SHORT_EPOCH_SECONDS = 60


@dataclass(frozen=True)
class RunSummary:
    folder: str
    commit: str | None
    dirty: bool | None
    usual_seconds: float  # of an epoch
    phase_seconds: dict[str, float]
    epoch_seconds: list[float]  # of each epoch, with warm-up counted as ordinary steps
    drift: float | None  # of the step time, from the first third of the epochs to the last
    slow_epochs: dict[int, Slowdown]
    stalled_epochs: list[int]
    epochs: list[dict[str, Any]]

    @property
    def epochs_by_step(self) -> dict[int, dict[str, Any]]:
        """The epochs that have a loss, by their last step."""
        return {epoch["step"]: epoch for epoch in self.epochs if epoch["train"]["loss"] is not None}


@dataclass(frozen=True)
class RunsComparison:
    a: RunSummary
    b: RunSummary
    change: float
    shared_steps: list[int]  # the steps at which both ended an epoch
    first_unequal_loss_step: int | None
    differences: list[Difference]
    same_code: bool
    of_own_code: bool  # `command` compares commits of the user's project, and not of flowtrain
    command: str


def compare_runs(run_a: RecordedRun, run_b: RecordedRun) -> RunsComparison:
    a, b = _summarize(run_a), _summarize(run_b)
    losses_a, losses_b = ({e["step"]: e["train"]["loss"] for e in run.epochs} for run in (run_a, run_b))
    shared = [step for step in losses_a if None not in (losses_a[step], losses_b.get(step))]
    found = []
    for ours, theirs in ((run_a.config, run_b.config), (run_a.facts, run_b.facts)):
        found += differences(ours, theirs, _NOT_OF_THE_WORK) if ours and theirs else []
    own_a, own_b = (run.facts.get("own_code") for run in (run_a, run_b))
    same_code = a.commit is not None and (a.commit, run_a.patch, own_a) == (b.commit, run_b.patch, own_b)
    of_own_code = own_a != own_b or (bool(own_a) and a.commit is None)
    if of_own_code:
        command = shlex.join([*_COMPARE_A_PROJECT, *_overrides(run_a)])
    else:
        command = _repeat_command(run_a) if same_code else _compare_command(run_a, a, b)
    return RunsComparison(
        a,
        b,
        change=b.usual_seconds / a.usual_seconds - 1,
        shared_steps=shared,
        first_unequal_loss_step=next((step for step in shared if losses_a[step] != losses_b[step]), None),
        differences=found,
        same_code=same_code,
        of_own_code=of_own_code,
        command=command,
    )


def _summarize(run: RecordedRun) -> RunSummary:
    paces = run.paces
    whole = [pace for pace, epoch in zip(paces, run.epochs, strict=True) if not epoch.get("interrupted")]
    usual = usual_pace(whole or paces, max(pace.steps for pace in paces))
    slow = {epoch["epoch"]: slowdown(paces[n], paces[:n]) for n, epoch in enumerate(run.epochs)}
    steps = [epoch["step_seconds"] for epoch in run.epochs]
    return RunSummary(
        folder=str(run.folder),
        commit=run.facts.get("commit"),
        dirty=run.facts.get("dirty"),
        usual_seconds=usual.seconds,
        phase_seconds=usual.phase_seconds,
        epoch_seconds=[pace.seconds for pace in paces],
        drift=_drift([step["mean"] for step in steps]),
        slow_epochs={epoch: found for epoch, found in slow.items() if found},
        # A long step matters only if the epoch lost time to it.
        stalled_epochs=[
            epoch["epoch"]
            for epoch, step in zip(run.epochs, steps, strict=True)
            if step["max"] > _STALL * step["p50"] and step["mean"] > 1.05 * step["p50"]
        ],
        epochs=run.epochs,
    )


def _drift(step_seconds: list[float]) -> float | None:
    """Returns None if the step times of the run's first and last thirds overlap, or differ little."""
    third = len(step_seconds) // 3
    if third < 2:
        return None
    early, late = step_seconds[:third], step_seconds[-third:]
    change = median(late) / median(early) - 1
    is_clear = min(late) > max(early) or max(late) < min(early)
    return change if is_clear and abs(change) > _LEAST_DRIFT else None


def _overrides(run: RecordedRun) -> list[str]:
    arguments = [str(word) for word in run.facts.get("arguments") or []]
    typed = arguments[1:] if arguments[:1] == ["train"] else []
    if {"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(typed):  # these are the whole sweep's
        return [f"config={run.folder / 'config.yaml'}"]
    folders = [f"--config-dir={word}" for flag, word in pairwise(typed) if flag in ("--config-dir", "-cd")]
    own = ("run_dir=", "resume=", "profile", "hydra.run.dir=")
    return folders + [word for word in typed if "=" in word and not word.lstrip("+").startswith(own)]


def _repeat_command(run: RecordedRun) -> str:
    again = f"{run.folder.resolve()}-again"
    repeat = shlex.join(["flowtrain", "train", *_overrides(run), f"run_dir={again}"])
    return f"{repeat} && {shlex.join(['flowtrain', 'compare', str(run.folder), again])}"


def _compare_command(run: RecordedRun, a: RunSummary, b: RunSummary) -> str:
    commits = [
        str(side.commit)[:12] if side.commit and not side.dirty else f"COMMIT_{name}"
        for name, side in (("A", a), ("B", b))
    ]
    words = ["flowtrain", "compare", *commits, *_overrides(run)]
    phase = max(a.phase_seconds, key=lambda name: abs(b.phase_seconds.get(name, 0) - a.phase_seconds[name]))
    if phase in AT_EPOCH_END or (phase == "data_wait" and run.facts.get("workers")):
        if a.usual_seconds <= _SHORT_EPOCH_SECONDS:
            return shlex.join([*words, "--epochs"])
        steps = max(10, round(run.epochs[0]["steps"] * _SHORT_EPOCH_SECONDS / a.usual_seconds))
        return shlex.join([*words, f"train.steps_per_epoch={steps}", "--epochs"])
    return shlex.join([*words, "--run", str(run.folder)])
