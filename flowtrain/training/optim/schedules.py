"""Our schedules. The learning rate is a function of the step, so there is no state to save."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer

from flowtrain.errors import require, require_choice
from flowtrain.training.optim.soap import Soap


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

    def fraction_of_peak(self, step: int, total_steps: int) -> float:
        """The learning rate of `step`, counting from 0, as a fraction of optimizer.lr."""
        if self.name == "step":
            stage, step = divmod(step, self.stage_steps) if self.stage_steps else (0, step)
            highest = self.stage_factors[min(stage, len(self.stage_factors) - 1)]
            return highest * self.factor ** sum(step >= milestone for milestone in self.milestones)
        rising_steps = int(self.warmup_share * total_steps)
        if step < rising_steps:
            return (step + 1) / rising_steps
        return (total_steps - step) / (total_steps - rising_steps)

    def starts_stage(self, step: int) -> bool:
        length = self.stage_steps
        return self.name == "step" and length is not None and step > 0 and step % length == 0


class Schedule:
    """`settings` are the fields of ScheduleConfig. Each group's present rate is taken as its highest."""

    def __init__(self, optimizer: Optimizer, total_steps: int, **settings: Any) -> None:
        self.last_rate = 0.0  # of the first group, in the latest step
        self.rate_on_device: Tensor | None = None  # for a CUDA graph, which would freeze a number
        self._optimizer, self._total_steps, self._config = optimizer, total_steps, ScheduleConfig(**settings)
        self._peak_rates = [float(group["lr"]) for group in optimizer.param_groups]
        needs_copy = self._config.stage_steps and type(optimizer) not in (Adam, AdamW, Soap)
        self._first_state = copy.deepcopy(optimizer.state_dict()) if needs_copy else None

    @property
    def has_one_rate(self) -> bool:
        return len(set(self._peak_rates)) == 1

    @contextmanager
    def applied(self, step: int) -> Iterator[None]:
        """Set the optimizer up for `step`. Afterwards its rate is a plain number, for checkpoints."""
        if self._config.starts_stage(step):
            self._renew_optimizer()
        groups = self._optimizer.param_groups
        fraction = self._config.fraction_of_peak(step, self._total_steps)
        for group, peak_rate in zip(groups, self._peak_rates, strict=True):
            group["lr"] = peak_rate * fraction
        self.last_rate = groups[0]["lr"]
        if self.rate_on_device is None:
            yield
            return
        vars(self._optimizer)["_warned_capturable_if_run_uncaptured"] = True  # as in the first step
        self.rate_on_device.fill_(self.last_rate)
        for group in groups:
            group.update(lr=self.rate_on_device, capturable=True)
        try:
            yield
        finally:
            for group in groups:
                group.update(lr=self.last_rate, capturable=False)

    def state_dict(self) -> None:
        return None

    def restore(self, stored: None, steps_done: int) -> None:
        pass

    def _renew_optimizer(self) -> None:
        if self._first_state is not None:
            self._optimizer.load_state_dict(copy.deepcopy(self._first_state))
            return
        for state in self._optimizer.state.values():  # in place, where a CUDA graph expects it
            for tensor in state.values():
                tensor.zero_()
