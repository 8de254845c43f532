"""The learning rate as a function of the step, so there is no state to save."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from flowtrain.errors import require, require_choice


@dataclass
class ScheduleConfig:
    name: str = "step"
    milestones: list[int] = field(default_factory=list)  # step: multiply by `factor` at each
    factor: float = 0.5
    warmup_share: float = 0.05  # one_cycle: rise linearly for this fraction of the run, then fall to 0
    # step: start again, with a new optimizer, after this many steps. The milestones count within a stage.
    stage_steps: int | None = None
    stage_factors: list[float] = field(default_factory=lambda: [1.0])  # the last serves all later stages

    def __post_init__(self) -> None:
        require_choice("schedule.name", self.name, ("step", "one_cycle"))
        require(all(step > 0 for step in self.milestones), "schedule.milestones", "above 0", self.milestones)
        require(0 < self.factor <= 1, "schedule.factor", "above 0 and at most 1", self.factor)
        require(0 <= self.warmup_share < 1, "schedule.warmup_share", "from 0 to under 1", self.warmup_share)
        steps, factors = self.stage_steps, self.stage_factors
        require(steps is None or steps > 0, "schedule.stage_steps", "above 0, or null for one stage", steps)
        in_range = bool(factors) and all(0 < factor <= 1 for factor in factors)
        require(in_range, "schedule.stage_factors", "numbers above 0 and at most 1", factors)


@dataclass
class Schedule:
    config: ScheduleConfig
    peak_rate: float
    total_steps: int
    rate_on_device: Tensor | None = None  # for an update in a CUDA graph, where a number would be frozen

    def rate(self, step: int) -> float:
        """The learning rate of `step`, counting from 0."""
        return self.peak_rate * self._fraction_of_peak(step)

    @contextmanager
    def applied(self, optimizer: Optimizer, step: int) -> Iterator[None]:
        """Set the optimizer up for `step`. Afterwards its rate is a plain number, for checkpoints."""
        if self._starts_stage(step):
            for state in optimizer.state.values():
                for tensor in state.values():
                    tensor.zero_()
        rate = self.rate(step)
        settings: dict[str, Any] = {"lr": rate}
        if self.rate_on_device is not None:
            settings = {"lr": self.rate_on_device.fill_(rate), "capturable": True}
            vars(optimizer)["_warned_capturable_if_run_uncaptured"] = True  # the first step is never captured
        for group in optimizer.param_groups:
            group.update(settings)
        try:
            yield
        finally:
            for group in optimizer.param_groups:
                group.update(lr=rate, capturable=False)

    def _starts_stage(self, step: int) -> bool:
        length = self.config.stage_steps
        return self.config.name == "step" and length is not None and step > 0 and step % length == 0

    def _fraction_of_peak(self, step: int) -> float:
        config = self.config
        if config.name == "step":
            stage, step = divmod(step, config.stage_steps) if config.stage_steps else (0, step)
            highest = config.stage_factors[min(stage, len(config.stage_factors) - 1)]
            return highest * config.factor ** sum(step >= milestone for milestone in config.milestones)
        rising_steps = int(config.warmup_share * self.total_steps)
        if step < rising_steps:
            return (step + 1) / rising_steps
        return (self.total_steps - step) / (self.total_steps - rising_steps)
