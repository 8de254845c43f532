from collections import Counter

import numpy as np
import pytest

from flowtrain.compare.analysis.samples import Round, change_of, samples_of, take_rounds, without_spikes
from flowtrain.compare.analysis.statistics import (
    CONFIDENCE,
    MARGIN,
    Interval,
    disturbed,
    mean_interval,
    relative_change,
    rounds_to_decide,
    t_quantile,
)
from flowtrain.compare.bisection import is_a_yardstick, side_of_halfway
from flowtrain.compare.measuring.rounds import choose_steps, plan_round, turns
from flowtrain.compare.timing import find_stalls
from tests.compare.made_up import a_round, until_settled, verdict_of


def verdicts(change, spread, most_rounds=50, comparisons=200):
    """Of the rule as `compare` applies it, on seeded rounds."""
    random, found = np.random.default_rng(0), Counter()
    for _ in range(comparisons):
        source = (a_round([1.0], [np.exp(x)]) for x in random.normal(np.log1p(change), spread, most_rounds))
        rounds = until_settled(source)
        found[verdict_of(relative_change([one.log_ratio for one in rounds]))] += 1 / comparisons
    return found


@pytest.mark.parametrize(("freedom", "value"), [(1, 63.657), (2, 9.925), (4, 4.604), (7, 3.499), (30, 2.750)])
def test_t_matches_the_tables(freedom, value):
    assert t_quantile(freedom) == pytest.approx(value, abs=1e-3)


def test_the_interval_of_known_values():
    found = mean_interval([1, 2, 3, 4, 5])
    assert (found.mean, found.low, found.high) == pytest.approx((3, -0.2556, 6.2556), abs=1e-4)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (-0.019, 0.019, "same"),
        (0.006, 0.019, "same"),
        (0.006, 0.03, "slower"),
        (0.004, 0.03, "inconclusive"),
        (-0.03, -0.006, "faster"),
        (-0.03, 0.01, "inconclusive"),
    ],
)
def test_the_verdict_of_an_interval(low, high, verdict):
    assert verdict_of(Interval((low + high) / 2, low, high)) == verdict


@pytest.mark.parametrize("spread", [0.01, 0.02, pytest.param(0.03, marks=pytest.mark.slow)])
def test_identical_code_is_called_the_same(spread):
    found = verdicts(0, spread)
    assert found["slower"] + found["faster"] <= 0.025
    assert found["same"] > 0.85


def test_much_noise_is_inconclusive_and_no_alarm():
    found = verdicts(0, 0.1, most_rounds=20)
    assert found["inconclusive"] > 0.94


@pytest.mark.parametrize(("change", "verdict"), [(30 / 29 - 1, "slower"), (29 / 30 - 1, "faster")])
def test_an_hour_in_thirty_is_found(change, verdict):
    assert verdicts(change, 0.025)[verdict] > 0.97


def test_rounds_stop_at_a_look_or_at_the_budget_but_never_before_three():
    def count(is_settled, affordable):
        source = (a_round([1.0], [1.0 + n % 2 / 100]) for n in range(99))
        return len(take_rounds(source, lambda _: is_settled, lambda done, _: done < affordable, CONFIDENCE))

    assert [count(True, 99), count(False, 7), count(True, 0)] == [4, 7, 3]


def test_the_rounds_that_it_would_take_do_settle_it():
    ratios = [0.05, -0.05] * 3
    needed = rounds_to_decide(ratios, (), MARGIN)
    assert 45 < needed < 60
    assert verdict_of(relative_change(ratios[:2] * needed)) == "same"


def test_a_round_counts_a_rare_stall():
    assert a_round([1.0] * 10, [1.0] * 9 + [2.0]).log_ratio == pytest.approx(np.log(1.1))


def test_turns_cancel_a_steady_drift():
    order = list(turns(200))
    assert {tuple(order[n : n + 4]) for n in range(0, 400, 4)} == {(0, 1, 1, 0), (1, 0, 0, 1)}
    assert sorted(turns(3)) == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("seconds", "steps"), [(0.001, 1000), (0.05, 80), (0.1, 40), (1, 20), (2, 10), (20, 2)]
)
def test_slow_steps_get_short_rounds(seconds, steps):
    assert choose_steps(seconds, seconds_left=600) == steps


def test_a_small_budget_does_not_go_on_starting_processes():
    assert choose_steps(0.1, seconds_left=10) == 40


@pytest.mark.parametrize(
    ("mean", "reach", "expected"),
    [
        (0.04, 0.015, (True, True)),
        (0.03, 0.02, (True, False)),
        (0.0, 0.015, (False, True)),
        (0.015, 0.014, (False, False)),
    ],
)
def test_bisect_asks_which_end_a_commit_is_like(mean, reach, expected):
    assert side_of_halfway(Interval(mean, mean - reach, mean + reach), whole=0.04) == expected


def stepped_rounds(random, change, process_spread, extra=0.0):
    """Of 40 steps a side, whose own noise gives a round a spread of 1%."""
    for _ in range(20):
        a, b = random.normal(1, 0.045, (2, 40))
        plain = a_round(a, b * (1 + change + random.normal(0, process_spread)) + extra)
        yield Round("ABBA" * 20, plain.a, plain.b)


def stepped_verdicts(change, process_spread, **more):
    random, found, counts = np.random.default_rng(0), Counter(), []
    for _ in range(100):
        source = stepped_rounds(random, change, process_spread, **more)
        rounds = until_settled(source)
        found[verdict_of(change_of(rounds))] += 1
        counts.append(len(rounds))
    return found, np.mean(counts)


@pytest.mark.parametrize(("change", "verdict"), [(0, "same"), (0.02, "slower")])
def test_the_steps_within_rounds_give_a_verdict_in_few_of_them(change, verdict):
    found, rounds = stepped_verdicts(change, 0.003)
    assert found[verdict] >= 95 and rounds < 7.5


@pytest.mark.parametrize(
    "process_spread", [0.01, *(pytest.param(x, marks=pytest.mark.slow) for x in (0.02, 0.04))]
)
def test_processes_that_differ_by_more_than_their_steps_show_raise_few_alarms(process_spread):
    found, _ = stepped_verdicts(0, process_spread)
    assert found["slower"] + found["faster"] <= 5


def test_a_stall_at_one_step_of_every_round_is_a_change_and_not_noise():
    found, rounds = stepped_verdicts(0, 0.003, extra=2.0 * (np.arange(40) == 7))
    assert (found["slower"], rounds) == (100, pytest.approx(4, abs=0.3))


def spiky_rounds(random, stalls=lambda random: 0.0):
    """Of 60 steps a side, on a machine that makes one step in ten up to 40% longer."""
    for _ in range(26):
        a, b = random.normal(1, 0.03, (2, 60)) + random.uniform(0, 0.4, (2, 60)) * (
            random.random((2, 60)) < 0.1
        )
        plain = a_round(a, b + stalls(random))
        yield Round("ABBA" * 30, plain.a, plain.b)


def test_spikes_are_evened_out_and_the_total_time_is_kept():
    rounds = list(spiky_rounds(np.random.default_rng(0)))
    evened = without_spikes(rounds)
    assert np.std([one.log_ratio for one in evened]) < 0.7 * np.std([one.log_ratio for one in rounds])
    before, after = rounds[0], evened[0]
    assert np.add(after.a.seconds, after.b.seconds) == pytest.approx(
        np.add(before.a.seconds, before.b.seconds)
    )
    assert np.sum(list(after.b.phase_seconds.values()), axis=0) == pytest.approx(after.b.seconds)


@pytest.mark.parametrize(
    "stalls",
    [
        lambda random: 0.3 * (np.arange(60) % 10 == 0),
        lambda random: 0.09 * (np.arange(60) % 3 == 0),
        lambda random: 0.3 * (random.random(60) < 0.1),
        lambda random: 1.5 * (random.random(60) < 0.02),
    ],
    ids=["every tenth step", "every third", "at random", "rare and long"],
)
def test_stalls_that_cost_three_percent_do_not_pass_for_spikes(stalls):
    random = np.random.default_rng(0)
    found = [change_of(until_settled(spiky_rounds(random, stalls))) for _ in range(40)]
    assert sum(verdict_of(one) == "same" for one in found) <= 1
    assert np.mean([one.mean for one in found]) == pytest.approx(0.03, abs=0.005)


def test_a_frozen_round_is_left_out_but_a_change_in_many_is_not():
    calm = list(np.linspace(0.03, 0.04, 5))
    assert disturbed([*calm, -0.35]) == [5]
    assert verdict_of(relative_change([*calm, -0.35])) == "slower"
    assert not disturbed(calm)
    assert verdict_of(relative_change([0.0, 0.001, 0.2] * 4)) != "same"


@pytest.mark.parametrize(
    ("seconds", "device", "script_steps", "plan"),
    [
        (0.05, "cpu", np.inf, (4, 80, 1)),
        (0.001, "cpu", np.inf, (50, 4, 20)),
        (0.03, "cuda:0", np.inf, (6, 10, 8)),
        (0.05, "cpu", 8, (2, 5, 1)),
    ],
)
def test_a_round_fits_the_step_and_the_script(seconds, device, script_steps, plan):
    assert plan_round(seconds, device, 80, script_steps) == plan


@pytest.mark.slow
def test_bisect_tells_a_slowdown_that_is_no_larger_than_the_noise_of_a_round():
    random = np.random.default_rng(0)

    def measure(change, is_settled):
        source = (a_round([1.0], [np.exp(x)]) for x in random.normal(np.log1p(change), 0.025, 50))
        return relative_change([one.log_ratio for one in until_settled(source, is_settled)])

    def search_is_right():
        whole = measure(0.034, lambda change: is_a_yardstick(change, 0.02)).mean
        probes = [
            measure(true, lambda change: side_of_halfway(change, whole)[1]) for true in (0.034, 0, 0.034)
        ]
        return [side_of_halfway(change, whole)[0] for change in probes] == [True, False, True]

    assert sum(search_is_right() for _ in range(200)) >= 194


def test_a_validation_is_a_stall_and_a_slow_spell_of_the_machine_is_not():
    usual = {"forward": 0.03, "backward": 0.025, "other": 0.002}
    spell = {name: 1.8 * seconds for name, seconds in usual.items()}
    steps = [usual, usual | {"other": 0.045}, usual, spell, usual, usual | {"backward": 0.1}, usual]
    samples = samples_of(
        [{"seconds": sum(one.values()), "cpu_seconds": 0, "phase_seconds": one} for one in steps],
        {"peak_memory_bytes": 0, "peak_device_memory_bytes": None},
    )
    assert [(one.step, one.phase) for one in find_stalls(samples)] == [(5, "other"), (9, "backward")]
