"""Compare two revisions. The fields of `Comparison` are the JSON report's."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from flowtrain.compare.analysis import attribution, statistics
from flowtrain.compare.analysis.differences import Difference, differences, files_not_run, misses_the_change
from flowtrain.compare.analysis.numerics import Numerics
from flowtrain.compare.analysis.projection import Projection, project_epochs, project_steps
from flowtrain.compare.analysis.recorded_runs import RecordedRun
from flowtrain.compare.analysis.samples import Round, Samples, change_of, without_spikes
from flowtrain.compare.analysis.statistics import Interval, Verdict
from flowtrain.compare.measuring.harness import Harness, open_harness
from flowtrain.compare.measuring.inspection import Inspection
from flowtrain.compare.processes.launcher import Launcher
from flowtrain.compare.project.repository import Repository, Revision
from flowtrain.compare.project.sides import Settings, SideError

_SIDE_FACTS = ("device", "backend", "kernel_hash", "steps_per_epoch", "config", "versions", "hardware")
_WORKLOAD = ("model", "data.name", "augment.crop", "train.batch_size")


@dataclass(frozen=True)
class SideSummary:
    revision: Revision
    facts: dict[str, Any]
    seconds: float  # of a step, or an epoch
    cpu_seconds: float
    peak_memory_bytes: float
    peak_device_memory_bytes: float | None


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    change: Interval
    rounds_needed: int | None  # if inconclusive, and more would help
    epoch: Projection
    cpu_change: Interval
    phase: str | None  # the one that holds most of a change
    stalled_steps: list[int]
    numerics: Numerics
    a: SideSummary
    b: SideSummary
    phases: list[attribution.PhaseChange]
    operators: list[attribution.OperatorChange]
    differences: list[Difference]
    changed_files: list[str]
    files_not_run: list[str]
    has_workers: bool  # whether flowtrain's own recipe leaves its reading to loader processes
    run_differences: list[Difference]  # between the named run's workload and A's
    settings: Settings
    elapsed_seconds: float
    rounds: list[Round]  # as measured, with their spikes
    disturbed_rounds: list[int]  # the numbers of those that no figure counts
    functions: list[attribution.OperatorChange]  # the script's own autograd.Functions
    modules: list[attribution.OperatorChange]  # each without the modules inside it
    packages: list[Difference]
    ignores_arguments: bool  # whether --a and --b failed to reach the training script
    protected_files: list[str]  # outside the copies: those that the command would have replaced
    new_files: list[str]  # and those that it made

    @property
    def culprits(self) -> dict[str, list[str]]:
        """The modules, functions and operators that hold much of the change in `phase`."""
        kinds = {"module": self.modules, "function": self.functions, "operator": self.operators}
        lead = next((one for one in self.phases if one.phase == self.phase), None)
        return {kind: attribution.culprits(changes, lead) for kind, changes in kinds.items()} if lead else {}

    @property
    def exit_code(self) -> int:
        return {"slower": 1, "inconclusive": 4}.get(self.verdict, 0) if self.numerics.passes else 3


@dataclass(frozen=True)
class Untimed:
    """B's results differ so much that it cannot train on them."""

    numerics: Numerics
    fault: str
    verdict: Verdict = "inconclusive"
    exit_code: int = 3


def compare_revisions(
    repository: Repository, revisions: Sequence[Revision], settings: Settings, run: RecordedRun | None
) -> Comparison | Untimed:
    with (
        Launcher(settings.timeout_seconds) as launcher,
        open_harness(launcher, repository, revisions, settings) as harness,
    ):
        return time_and_conclude(harness, harness.inspect(), run)


def time_and_conclude(
    harness: Harness,
    found: Inspection,
    run: RecordedRun | None = None,
    briefly: bool = False,
    is_settled: Callable[[Interval], bool] | None = None,
) -> Comparison | Untimed:
    try:
        rounds = harness.time(found, is_settled, briefly)
    except SideError as error:
        if found.numerics.from_same_inputs != "different":
            raise
        return Untimed(found.numerics, str(error))
    return _conclude(harness, found, rounds, run)


def _conclude(
    harness: Harness, found: Inspection, rounds: list[Round], run: RecordedRun | None
) -> Comparison:
    settings, evened, (facts_a, facts_b) = harness.settings, without_spikes(rounds), found.facts
    log_ratios = [one.log_ratio for one in evened]
    change, left_out = change_of(rounds, settings.confidence), statistics.disturbed(log_ratios)
    counted = [one for place, one in enumerate(evened) if place not in left_out]
    a = _summarize(harness.sides[0].revision, facts_a, [one.a for one in counted])
    b = _summarize(harness.sides[1].revision, facts_b, [one.b for one in counted])
    phases, files, is_own = attribution.phase_changes(counted), harness.changed_files, not settings.command
    not_run = files_not_run(files, found.facts, is_own)
    verdict, needed = statistics.decide(change, settings.margin), None
    if verdict != "slower" and misses_the_change(files, not_run, is_own):
        verdict = "inconclusive"
    elif verdict == "inconclusive":
        needed = statistics.rounds_to_decide(log_ratios, [one.parts for one in evened], settings.margin)
    if settings.whole_epochs:
        epoch = project_epochs(change, a.seconds, counted, run)
    else:
        epoch = project_steps(change, a.seconds, [facts["steps_per_epoch"] for facts in found.facts], run)
    operators, functions, modules = attribution.explain(found.profiles, phases, files)
    has_own_arguments = settings.arguments[0] != settings.arguments[1]
    return Comparison(
        verdict=verdict,
        change=change,
        rounds_needed=needed,
        epoch=epoch,
        cpu_change=statistics.relative_change([_cpu_log_ratio(one) for one in counted]),
        phase=attribution.leading_phase(phases, verdict),
        stalled_steps=attribution.stalled_steps(counted) if verdict == "slower" else [],
        numerics=found.numerics,
        a=a,
        b=b,
        phases=phases,
        operators=operators,
        differences=differences(a.facts["config"], b.facts["config"])
        + differences(a.facts, b.facts, ["config"]),
        changed_files=files,
        files_not_run=not_run,
        has_workers=is_own and any(map(_has_workers, found.facts)),
        run_differences=_workload_differences(run, a) if run else [],
        settings=settings,
        elapsed_seconds=harness.elapsed_seconds,
        rounds=rounds,
        disturbed_rounds=[place + 1 for place in left_out],
        functions=functions,
        modules=modules,
        packages=differences(facts_a["packages"], facts_b["packages"]),
        ignores_arguments=has_own_arguments and facts_a["arguments"] == facts_b["arguments"],
        protected_files=harness.program.launcher.protected_files(),
        new_files=harness.program.launcher.new_files(),
    )


def _has_workers(facts: dict[str, Any]) -> bool:
    workers = facts["config"]["train"]["workers"]
    return bool(facts["device"] != "cpu" if workers is None else workers)


def _summarize(revision: Revision, facts: dict[str, Any], samples: list[Samples]) -> SideSummary:
    on_device = [one.peak_device_memory_bytes for one in samples if one.peak_device_memory_bytes is not None]
    return SideSummary(
        revision,
        {name: facts[name] for name in _SIDE_FACTS},
        fmean(time for one in samples for time in one.seconds),
        fmean(time for one in samples for time in one.cpu_seconds),
        median(one.peak_memory_bytes for one in samples),
        median(on_device) if on_device else None,
    )


def _cpu_log_ratio(one: Round) -> float:
    return math.log(max(sum(one.b.cpu_seconds), 1e-3) / max(sum(one.a.cpu_seconds), 1e-3))


def _workload_differences(run: RecordedRun, side: SideSummary) -> list[Difference]:
    found = differences(run.config, side.facts["config"]) if run.config else []
    found = [difference for difference in found if difference.key.startswith(_WORKLOAD)]
    if run.facts.get("device", side.facts["device"])[:3] != side.facts["device"][:3]:
        found.append(Difference("device", run.facts["device"], side.facts["device"]))
    return found
