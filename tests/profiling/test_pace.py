from types import SimpleNamespace

import pytest

from flowtrain.hooks import slow_epochs
from flowtrain.profiling.pace import pace_of
from tests.compare.made_up import an_epoch

USUAL = [an_epoch(number) for number in (1, 2, 3)]


@pytest.fixture
def warnings_for(caplog, monkeypatch):
    monkeypatch.setattr(slow_epochs, "asdict", vars)

    def run(epochs, profiled=range(0)):
        hook = slow_epochs.SlowEpochHook(profiled)
        for epoch in epochs:
            hook.after_epoch(SimpleNamespace(**{"interrupted": False} | epoch))
        return caplog.messages

    return run


def test_a_slow_epoch_is_named_with_its_phase(warnings_for):
    assert warnings_for([*USUAL, an_epoch(4, data_wait=40), an_epoch(5)]) == [
        "epoch 4 took 130.0 s where 100.0 s is usual; data wait grew most, from 10.0 s to 40.0 s"
    ]


def test_a_slow_checkpoint_is_named(warnings_for):
    assert (
        "checkpoint grew most"
        in warnings_for([an_epoch(n, checkpoint=1 + 50 * (n == 3)) for n in (1, 2, 3)])[0]
    )


@pytest.mark.parametrize(
    "epochs",
    [
        [*USUAL, an_epoch(4, forward=35)],
        [*USUAL, an_epoch(4, validation=500)],  # the first that is validated
        [*USUAL, an_epoch(4, steps=10, data_wait=1, forward=3, backward=6), an_epoch(5)],
        [an_epoch(n, forward=time) for n, time in enumerate([60, 30, 45, 15, 70], 1)],  # always uneven
    ],
)
def test_ordinary_epochs_get_no_warning(warnings_for, epochs):
    assert warnings_for(epochs) == []


def test_a_profiled_epoch_is_expected_to_be_slow(warnings_for):
    assert warnings_for([*USUAL, an_epoch(4, other=90)], profiled=range(350, 355)) == []


def test_warm_up_steps_count_as_ordinary_ones():
    first = an_epoch(1, steps=98, warmup=50, compilation=9) | {"steps": 100}
    assert pace_of(first).seconds == pytest.approx(100 / 98 * 100)
