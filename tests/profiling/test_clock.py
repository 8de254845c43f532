import pytest

from flowtrain.profiling.clock import PhaseClock


class LaggingTimeline:
    """Like a GPU's: a mark can be read only after the device has reached it."""

    def __init__(self, lag):
        self.now = self.reached = self.waits = 0
        self.lag = lag

    def work(self, seconds):
        self.now += seconds
        self.reached = max(self.reached, self.now - self.lag)

    def mark(self):
        return self.now

    def has_passed(self, mark):
        return mark <= self.reached

    def wait_for(self, mark):
        self.waits += 1
        self.reached = mark

    def seconds_between(self, start, end):
        assert self.has_passed(end)
        return end - start


@pytest.mark.parametrize("lag", [0, 7, 1000])
def test_phases_add_up_with_warm_up_apart_and_one_wait_an_epoch(lag):
    timeline = LaggingTimeline(lag)
    clock = PhaseClock(timeline)
    for epoch in range(2):
        for step in range(3):
            with clock.step(warmup=epoch == step == 0):
                with clock.phase("forward"):
                    timeline.work(2)
                timeline.work(1)
                with clock.phase("backward"):
                    timeline.work(4 + step)
        with clock.phase("validation"):
            timeline.work(10)
        timeline.work(5)
        times = clock.take_times()
        spent = {name: seconds for name, seconds in times.phase_seconds.items() if seconds}
        if epoch == 0:
            assert spent == {"warmup": 7, "forward": 4, "backward": 11, "validation": 10, "other": 7}
            assert times.step_seconds == [8, 9]
        else:
            assert spent == {"forward": 6, "backward": 15, "validation": 10, "other": 8}
            assert times.step_seconds == [7, 8, 9]
    assert timeline.waits == 2
