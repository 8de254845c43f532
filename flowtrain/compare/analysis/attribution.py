"""Where a change in time went. This explains a verdict, and never makes one."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

from flowtrain.compare.analysis.samples import Round
from flowtrain.compare.analysis.statistics import Interval, mean_interval
from flowtrain.profiling.operators import OUTSIDE, Cost, Operators, Place

# An operator is timed in one pair of processes, so its change must be this large to be believed.
_LEAST_OF_STEP, _LEAST_OF_ITSELF = 0.0025, 0.1
_HUGE = 4  # a change of this many times its own time counts however busy the machine is
_LEAST_OF_THE_PHASE = 0.25  # the fraction of a phase's change that a culprit holds
_OF_THE_SCATTER = 3  # a change must be this many times what the other operators differ by


@dataclass
class Profile:
    operators: Operators
    functions: Operators  # the script's own autograd.Functions
    modules: Operators = field(default_factory=lambda: Operators(0, {}, []))


@dataclass(frozen=True)
class PhaseChange:
    """The seconds are those of a step, or of an epoch."""

    phase: str
    a_seconds: float
    b_seconds: float
    change_seconds: Interval


@dataclass(frozen=True)
class OperatorChange:
    """How an operator, function or module changed. Each pair is (A, B), in a mean step."""

    phase: str
    operator: str
    level: int | None
    calls: tuple[float, float]
    allocated_bytes: tuple[float, float]
    shapes: tuple[dict[str, float], dict[str, float]]  # calls that the other side does not make
    seconds: tuple[float, float]
    time_changed: bool
    levels: list["OperatorChange"] = field(default_factory=list)

    @property
    def work_changed(self) -> bool:
        return self.calls[0] != self.calls[1] or len(set(self.allocated_bytes)) > 1 or any(self.shapes)

    @property
    def changed(self) -> bool:
        return self.time_changed or self.work_changed

    @property
    def gap_seconds(self) -> float:
        return self.seconds[1] - self.seconds[0]

    @property
    def is_correlation(self) -> bool:
        return self.operator.startswith("correlation")


def phase_changes(rounds: Sequence[Round]) -> list[PhaseChange]:
    """The phases' changes add up to the change of the whole."""
    names = dict.fromkeys(name for one in rounds for side in (one.a, one.b) for name in side.phase_seconds)
    changes = []
    for name in names:
        a = [fmean(one.a.phase_seconds.get(name, [0.0])) for one in rounds]
        b = [fmean(one.b.phase_seconds.get(name, [0.0])) for one in rounds]
        gaps = [after - before for before, after in zip(a, b, strict=True)]
        changes.append(PhaseChange(name, fmean(a), fmean(b), mean_interval(gaps)))
    return changes


def leading_phase(changes: Sequence[PhaseChange], verdict: str) -> str | None:
    if verdict not in ("slower", "faster"):
        return None
    choose = max if verdict == "slower" else min
    return choose(changes, key=lambda change: change.change_seconds.mean).phase


def culprits(changes: Sequence[OperatorChange], lead: PhaseChange) -> list[str]:
    """The names of up to three that hold much of the leading phase's change."""
    marked = (one for one in changes if one.phase == lead.phase and one.changed)
    large = (one for one in marked if one.gap_seconds / lead.change_seconds.mean > _LEAST_OF_THE_PHASE)
    return [one.operator for one in large][:3]


def stalled_steps(rounds: Sequence[Round]) -> list[int]:
    """The numbers of the few steps that hold most of a slowdown, if it is not spread over all."""
    pairs = (zip(one.a.seconds, one.b.seconds, strict=True) for one in rounds)
    gaps = [median(b - a for a, b in column) for column in zip(*pairs, strict=False)]
    usual = median(gaps)
    spread = median(abs(gap - usual) for gap in gaps)
    apart = {number: gap for number, gap in enumerate(gaps, rounds[0].first_step) if gap - usual > 8 * spread}
    return list(apart) if len(gaps) >= 10 and sum(apart.values()) > 0.6 * sum(gaps) else []


def explain(
    profiles: Sequence[Profile], phases: Sequence[PhaseChange], changed_files: Sequence[str]
) -> list[list[OperatorChange]]:
    """The changes of the operators, of the script's own autograd.Functions, and of the modules."""
    if not profiles:
        return [[], [], []]
    a, b = profiles
    changes = [
        operator_changes(a.operators, b.operators),
        operator_changes(a.functions, b.functions, whole=(a.operators, b.operators)),
        operator_changes(a.modules, b.modules),
    ]
    return [corroborated(found, phases, changed_files) for found in changes]


def operator_changes(
    a: Operators, b: Operators, whole: tuple[Operators, Operators] | None = None
) -> list[OperatorChange]:
    """Every operator of every phase, with its levels. Those that changed come first, the largest on top.

    If these are only a part of the steps, `whole` is what measures the machine's swings.
    """
    pair = _ProfilePair((a, b), *(whole or (a, b)))
    groups = defaultdict(list)
    for place in sorted(a.costs.keys() | b.costs.keys(), key=lambda place: (*place[:2], place.level or 0)):
        groups[place._replace(level=None)].append(place)
    changes = []
    for group, places in groups.items():
        levels = [pair.change(place, [place]) for place in places]
        has_levels = any(place.level is not None for place in places)
        changes.append(replace(pair.change(group, places), levels=levels if has_levels else []))
    return _ranked(changes)


def corroborated(
    operators: list[OperatorChange], phases: Sequence[PhaseChange], changed_files: Sequence[str]
) -> list[OperatorChange]:
    """If neither an operator's code nor its work changed, its mark needs the timed rounds to bear it out."""
    kernels = [name for name in changed_files if name.startswith(("kernels/", "flowtrain/ops/"))]
    edited = tuple("convolution" if "winograd" in n or "convolution" in n else "correlation" for n in kernels)
    gaps = {one.phase: one.change_seconds for one in phases}

    def stands(one: OperatorChange) -> bool:
        if one.work_changed or one.operator.removeprefix("flowtrain::").startswith(edited):
            return True
        gap = gaps.get(one.phase, Interval(0, 0, 0))
        return gap.low * gap.high > 0 and one.gap_seconds / gap.mean > _LEAST_OF_THE_PHASE

    def unmarked(one: OperatorChange) -> OperatorChange:
        return replace(one, time_changed=False, levels=list(map(unmarked, one.levels)))

    return _ranked([one if stands(one) else unmarked(one) for one in operators])


def _ranked(changes: list[OperatorChange]) -> list[OperatorChange]:
    return sorted(changes, key=lambda change: (change.changed, abs(change.gap_seconds)), reverse=True)


class _ProfilePair:
    def __init__(self, sides: tuple[Operators, Operators], a: Operators, b: Operators) -> None:
        self._sides, self._steps = sides, min(a.steps, b.steps)
        self._on_device = a.on_device and b.on_device
        self._step_seconds = sum(fmean(self._seconds(place, a)) for place in a.costs)
        # The machine's speed swings from step to step. Most operators did not change, so they measure it.
        shared = [(self._seconds(p, a), self._seconds(p, b)) for p in a.costs if p in b.costs]
        timed = [(x, y) for x, y in shared if min(*x, *y) > 0.001 * self._step_seconds]
        ratios = [median([y[n] / x[n] for x, y in timed] or [1.0]) for n in range(self._steps)]
        self._swings = [ratio / median(ratios) for ratio in ratios]  # what lasts through all steps stays
        # Other work on the machine only adds time, so an operator's quickest step is its least disturbed.
        quickest = [math.log(min(y) / min(x)) for x, y in timed] or [0.0]
        usual = median(quickest)
        self._scatter = math.expm1(_OF_THE_SCATTER * median(abs(one - usual) for one in quickest))

    def change(self, name: Place, places: list[Place]) -> OperatorChange:
        a, b = ([side.costs[place] for place in places if place in side.costs] for side in self._sides)
        before, after = (
            [sum(column) for column in zip(*(self._seconds(p, side) for p in places), strict=True)]
            for side in self._sides
        )
        at_best, quickest = min(after) - min(before), min(*before, *after)
        after = [seconds / swing for seconds, swing in zip(after, self._swings, strict=False)]
        gaps = [y - x for x, y in zip(before, after, strict=False)]
        least = max(_LEAST_OF_STEP * self._step_seconds, _LEAST_OF_ITSELF * fmean(before))
        # The steps must agree in sign, since one interrupted call would make an interval useless.
        agreeing = sum(gap * median(gaps) > 0 for gap in gaps)
        is_steady = len(gaps) > 1 and abs(median(gaps)) > least and agreeing >= 0.9 * len(gaps)
        least_at_best = max(_LEAST_OF_ITSELF, self._scatter) * quickest
        is_huge = len(gaps) > 1 and abs(at_best) > max(least, _HUGE * quickest)
        is_clear = is_steady and at_best * median(gaps) > 0 and abs(at_best) > least_at_best
        (calls_a, bytes_a, shapes_a), (calls_b, bytes_b, shapes_b) = self._work(a), self._work(b)
        shapes = self._each(shapes_a - shapes_b), self._each(shapes_b - shapes_a)
        seconds = fmean(before), fmean(after)
        return OperatorChange(
            *name, (calls_a, calls_b), (bytes_a, bytes_b), shapes, seconds, is_huge or is_clear
        )

    def _seconds(self, place: Place, side: Operators) -> list[float]:
        if place not in side.costs:
            return [0.0] * side.steps
        cost = side.costs[place]
        return cost.device_seconds if self._on_device and place.operator != OUTSIDE else cost.host_seconds

    def _work(self, costs: list[Cost]) -> tuple[float, float, Counter[str]]:
        """The calls and allocated bytes of a mean step, and the shapes of all steps."""
        calls, allocated = sum(one.calls for one in costs), sum(one.allocated_bytes for one in costs)
        return (
            calls / self._steps,
            allocated / self._steps,
            sum((one.shapes for one in costs), Counter[str]()),
        )

    def _each(self, shapes: Counter[str]) -> dict[str, float]:
        return {shape: calls / self._steps for shape, calls in shapes.most_common()}
