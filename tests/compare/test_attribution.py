from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from flowtrain.compare.analysis.attribution import (
    PhaseChange,
    corroborated,
    leading_phase,
    operator_changes,
    phase_changes,
    stalled_steps,
)
from flowtrain.compare.analysis.differences import files_not_run, misses_the_change
from flowtrain.compare.analysis.statistics import Interval
from flowtrain.compare.measuring.profiles import affordable_steps, take_profiles
from flowtrain.profiling.operators import Cost, Operators, Place
from tests.compare.made_up import a_round

CORRELATION = Place("backward", "correlation backward", 2)


def noisy_rounds(extra):
    random = np.random.default_rng(0)
    return [
        a_round(random.normal(1, 0.05, 40), random.normal(1, 0.05, 40) + extra, "data_wait") for _ in range(8)
    ]


def profile(seed, slower=1.0, calls=10, shape="4x8", everything=1.0):
    """Ten steps on a machine whose speed swings by a third."""
    random = np.random.default_rng(seed)
    swing = everything * random.permutation([1, 1, 1, 1, 1, 1, 0.8, 1.2, 1.3, 1.4])

    def cost(seconds, calls=10, shape="4x8"):
        return Cost(
            list(seconds * swing * random.normal(1, 0.02, 10)),
            [0.0] * 10,
            calls,
            64 * calls,
            Counter({shape: calls}),
        )

    costs = {Place("forward", f"op{n}", 3): cost(0.01) for n in range(9)}
    costs[CORRELATION._replace(level=3)] = cost(0.001)
    return Operators(10, costs | {CORRELATION: cost(0.002 * slower, calls, shape)}, [])


def test_phases_add_up_and_the_grown_one_is_named():
    rounds = noisy_rounds(0.034)
    changes = phase_changes(rounds)
    whole = np.mean([np.mean(one.b.seconds) - np.mean(one.a.seconds) for one in rounds])
    assert sum(one.change_seconds.mean for one in changes) == pytest.approx(whole)
    assert [leading_phase(changes, verdict) for verdict in ("slower", "same")] == ["data_wait", None]


def test_a_stall_is_told_from_an_even_slowdown():
    assert stalled_steps(noisy_rounds(0.034)) == []
    every_tenth = np.array([step % 10 == 0 for step in range(1, 41)])
    assert stalled_steps(noisy_rounds(0.5 * every_tenth)) == [10, 20, 30, 40]


def test_a_machine_that_swings_names_no_operator():
    assert not [
        one for one in operator_changes(profile(0), profile(1)) if one.time_changed or one.work_changed
    ]


def test_a_slower_kernel_is_named_with_its_level():
    first, second, *_ = operator_changes(profile(0), profile(1, slower=1.5))
    assert (first.operator, first.time_changed, first.work_changed) == ("correlation backward", True, False)
    assert [(level.level, level.time_changed) for level in first.levels] == [(2, True), (3, False)]
    assert not second.time_changed


def test_an_operator_that_other_work_delays_in_most_steps_is_not_named():
    busy = profile(1)
    seconds = busy.costs[Place("forward", "op0", 3)].host_seconds
    quickest = seconds.index(min(seconds))
    seconds[:] = [one if step == quickest else 3 * one for step, one in enumerate(seconds)]
    assert not any(one.time_changed for one in operator_changes(profile(0), busy))


@pytest.mark.parametrize(
    ("files", "rounds_show", "marked"),
    [
        (["kernels/cpu_backward.h"], 0, ["correlation backward"]),
        ([], 0, []),
        ([], 0.01, ["correlation backward"]),
    ],
)
def test_an_untouched_operator_is_marked_only_if_the_rounds_bear_it_out(files, rounds_show, marked):
    operators = operator_changes(profile(0), profile(1, slower=5, everything=1.5))
    phases = [PhaseChange("backward", 1, 1, Interval(rounds_show, rounds_show - 0.005, rounds_show + 0.005))]
    assert [one.operator for one in corroborated(operators, phases, files) if one.time_changed] == marked


def test_a_slowdown_of_every_operator_is_not_taken_for_the_machine():
    changes = operator_changes(profile(0), profile(1, everything=1.5))
    assert all(one.time_changed and one.seconds[1] > 1.3 * one.seconds[0] for one in changes)


def test_calls_shapes_and_allocations_are_exact():
    first = operator_changes(profile(0), profile(1, calls=11, shape="4x9"))[0]
    assert (first.calls, first.allocated_bytes) == ((2, 2.1), (128, 134.4))
    assert first.shapes == ({"4x8": 1}, {"4x9": 1.1})


def test_kernels_that_did_not_run_are_listed():
    changed = [
        "kernels/correlation.cu",
        "kernels/numbers.h",
        "flowtrain/ops/cuda_plan.py",
        "flowtrain/ops/cpu.py",
        "README.md",
    ]
    side = {"files_used": ["kernels/numbers.h", "flowtrain/ops/cpu.py"]}
    assert files_not_run(changed, [side, side], is_own=True) == [
        "kernels/correlation.cu",
        "flowtrain/ops/cuda_plan.py",
    ]


@pytest.mark.parametrize(
    ("changed", "used", "is_missed"),
    [
        (["ops/kernel.cu"], [], True),  # built beforehand, once for both sides
        (["ops/kernel.cu", "ops/kernel.h"], ["ops/kernel.cu"], False),  # built as the script starts
        (["evaluate.py"], [], False),
    ],
)
def test_a_script_s_kernel_that_neither_side_built_gets_no_verdict(changed, used, is_missed):
    not_run = files_not_run(changed, [{"files_used": used}], is_own=False)
    assert misses_the_change(changed, not_run, is_own=False) == is_missed


def test_a_step_separates_the_two_profiles_since_torch_can_crash_if_a_range_spans_both(tmp_path):
    (tmp_path / "trace.json").write_text('{"traceEvents": []}')
    calls = []
    process = SimpleNamespace(
        folder=tmp_path, ask=lambda request, **_: calls.append(request) or [], take_steps=calls.append
    )
    take_profiles([process], 2, [{}], announced_phases=False)
    assert calls[calls.index("save_profile") + 1] == 1
    assert [affordable_steps(0.1, steps_left) for steps_left in (4, 5)] == [1, 2]
