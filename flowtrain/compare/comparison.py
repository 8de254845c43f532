"""The result of comparing two revisions. Its fields are the JSON report's."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from flowtrain.compare import attribution
from flowtrain.compare.differences import Difference, differences, files_not_run, misses_the_change
from flowtrain.compare.experiment import Experiment, open_experiment, open_launcher
from flowtrain.compare.inspection import Findings
from flowtrain.compare.numerics import Numerics
from flowtrain.compare.projection import Projection, project, project_epochs, project_steps
from flowtrain.compare.recorded import RecordedRun
from flowtrain.compare.repository import Repository, Revision
from flowtrain.compare.rounds import Round, Samples, change_of, without_spikes
from flowtrain.compare.sides import Settings, SideError
from flowtrain.compare.statistics import (
    Interval,
    Verdict,
    decide,
    disturbed,
    relative_change,
    rounds_to_decide,
)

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
    phase: str | None  # that holds most of a change
    stalled_steps: list[int]
    numerics: Numerics
    a: SideSummary
    b: SideSummary
    phases: list[attribution.PhaseChange]
    operators: list[attribution.OperatorChange]
    differences: list[Difference]
    changed_files: list[str]
    files_not_run: list[str]
    has_workers: bool  # does flowtrain's own recipe leave its reading to loader processes?
    run_differences: list[Difference]  # between the named run's workload and A's
    settings: Settings
    elapsed_seconds: float
    rounds: list[Round]  # as measured, with their spikes
    disturbed_rounds: list[int]  # the numbers of those that no figure counts
    functions: list[attribution.OperatorChange]  # the script's own autograd.Functions
    modules: list[attribution.OperatorChange]  # each without the modules inside it
    packages: list[Difference]
    ignores_arguments: bool  # did --a and --b fail to reach the training script?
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
    repository: Repository, revisions: Sequence[Revision], settings: Settings, run: RecordedRun | None = None
) -> Comparison | Untimed:
    with (
        open_launcher(settings) as launcher,
        open_experiment(launcher, repository, revisions, settings) as experiment,
    ):
        return time_and_conclude(experiment, experiment.inspect(), run)


def time_and_conclude(
    experiment: Experiment,
    findings: Findings,
    run: RecordedRun | None = None,
    briefly: bool = False,
    is_settled: Callable[[Interval], bool] | None = None,
) -> Comparison | Untimed:
    try:
        rounds = experiment.time(findings, is_settled, briefly)
    except SideError as error:
        if findings.numerics.from_same_inputs != "different":
            raise
        return Untimed(findings.numerics, str(error))
    return conclude(experiment, findings, rounds, run)


def conclude(
    experiment: Experiment, findings: Findings, rounds: list[Round], run: RecordedRun | None = None
) -> Comparison:
    settings, evened = experiment.settings, without_spikes(rounds)
    log_ratios = [one.log_ratio for one in evened]
    change, left_out = change_of(rounds, settings.confidence), disturbed(log_ratios)
    verdict = decide(change, settings.margin)
    counted = [one for place, one in enumerate(evened) if place not in left_out]
    a, b = (
        _summarize(side.revision, facts, [getattr(one, side.name.lower()) for one in counted])
        for side, facts in zip(experiment.sides, findings.facts, strict=True)
    )
    phases, files, is_own = attribution.phase_changes(counted), experiment.changed_files, not settings.command
    not_run = files_not_run(files, findings.facts, is_own)
    needed = (
        rounds_to_decide(log_ratios, [one.parts for one in evened], settings.margin)
        if verdict == "inconclusive"
        else None
    )
    if verdict != "slower" and misses_the_change(files, not_run, is_own):
        verdict, needed = "inconclusive", None
    operators, functions, modules = attribution.explain(findings.profiles, phases, files)
    facts_a, facts_b = findings.facts
    return Comparison(
        verdict=verdict,
        change=change,
        rounds_needed=needed,
        epoch=_project(change, a, b, counted if settings.whole_epochs else None, run),
        cpu_change=relative_change([_cpu_log_ratio(one) for one in counted]),
        phase=attribution.leading_phase(phases, verdict),
        stalled_steps=attribution.stalled_steps(counted) if verdict == "slower" else [],
        numerics=findings.numerics,
        a=a,
        b=b,
        phases=phases,
        operators=operators,
        differences=differences(a.facts["config"], b.facts["config"])
        + differences(a.facts, b.facts, ["config"]),
        changed_files=files,
        files_not_run=not_run,
        has_workers=is_own and any(map(_has_workers, findings.facts)),
        run_differences=_workload_differences(run, a) if run else [],
        settings=settings,
        elapsed_seconds=experiment.elapsed_seconds,
        rounds=rounds,
        disturbed_rounds=[place + 1 for place in left_out],
        functions=functions,
        modules=modules,
        packages=differences(facts_a["packages"], facts_b["packages"]),
        ignores_arguments=settings.arguments[0] != settings.arguments[1]
        and facts_a["arguments"] == facts_b["arguments"],
        protected_files=experiment.program.launcher.protected_files(),
        new_files=experiment.program.launcher.new_files(),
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


def _project(
    change: Interval, a: SideSummary, b: SideSummary, epochs: list[Round] | None, run: RecordedRun | None
) -> Projection:
    if epochs:
        return project_epochs(epochs, run) if run else project(change, a.seconds)
    if not (a.facts["steps_per_epoch"] and b.facts["steps_per_epoch"]):
        return project(change, 3600)  # an hour stands in for an epoch that has no known length
    # A commit may change the epoch's length too, as by another batch size.
    longer = b.facts["steps_per_epoch"] / a.facts["steps_per_epoch"]
    change = Interval(*((1 + value) * longer - 1 for value in (change.mean, change.low, change.high)))
    return project_steps(change, run) if run else project(change, a.seconds * a.facts["steps_per_epoch"])


def _workload_differences(run: RecordedRun, side: SideSummary) -> list[Difference]:
    found = differences(run.config, side.facts["config"]) if run.config else []
    found = [difference for difference in found if difference.key.startswith(_WORKLOAD)]
    if run.facts.get("device", side.facts["device"])[:3] != side.facts["device"][:3]:
        found.append(Difference("device", run.facts["device"], side.facts["device"]))
    return found
