"""Build a schedule, and let any of torch's LRSchedulers stand in for ours."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau

from flowtrain import targets
from flowtrain.targets import TARGET, Part
from flowtrain.training.optim.schedules import Schedule, ScheduleConfig
from flowtrain.training.plain_data import NotPlainError, as_plain_data

_SCHEDULED = ("lr", "momentum", "betas")  # what torch's schedulers set in an optimizer's groups
log = logging.getLogger(__name__)


class TorchSchedule:
    """Steps a scheduler once after each training step, even a skipped one."""

    def __init__(self, scheduler: LRScheduler, optimizer: Optimizer, part: Part) -> None:
        self.last_rate = 0.0  # of the first group, in the latest step
        self._scheduler, self._optimizer, self._part = scheduler, optimizer, part
        self._first_settings = self._settings()
        vars(optimizer)["_opt_called"] = True  # or a skipped first step would make torch warn of the order

    @contextmanager
    def applied(self, step: int) -> Iterator[None]:
        self.last_rate = float(self._optimizer.param_groups[0]["lr"])
        yield
        with targets.blaming("schedule", self._part):
            self._scheduler.step()

    def state_dict(self) -> dict[str, Any]:
        """A state that is more than plain data, as one that holds a function is, is left out."""
        try:
            with targets.blaming("schedule", self._part):
                state = as_plain_data(self._scheduler.state_dict())
        except NotPlainError:
            state = None
        return {"scheduler": state, "total_steps": self._part.get("total_steps")}

    def restore(self, stored: dict[str, Any], steps_done: int) -> None:
        """Call this after the optimizer's state is restored."""
        is_stretched = stored["total_steps"] != self._part.get("total_steps")
        if is_stretched:
            log.warning(
                "%s has a new length, so the learning rate jumps to its new curve", self._part[TARGET]
            )
        with targets.blaming("schedule", self._part):
            if stored["scheduler"] is not None and not is_stretched:
                self._scheduler.load_state_dict(stored["scheduler"])
                return
            # Take the scheduler through the steps again, from the settings that it began with.
            restored = self._settings(without=_SCHEDULED if is_stretched else ())
            self._set(self._first_settings)
            for _ in range(steps_done):
                self._scheduler.step()
            self._set(restored)

    def _settings(self, without: tuple[str, ...] = ()) -> list[dict[str, Any]]:
        groups = self._optimizer.param_groups
        return [{key: group[key] for key in group.keys() - {"params", *without}} for group in groups]

    def _set(self, settings: list[dict[str, Any]]) -> None:
        for group, values in zip(self._optimizer.param_groups, settings, strict=True):
            group.update(values)


def build_schedule(
    config: ScheduleConfig | Part, optimizer: Optimizer, steps: int
) -> Schedule | TorchSchedule:
    """A scheduler that takes `total_steps` gets the run's `steps`, unless the config gives a length."""
    part = config if isinstance(config, dict) else {TARGET: "flowtrain.Schedule", **asdict(config)}
    make = targets.maker("schedule", part)
    with targets.blaming("schedule", part):
        has_length = "epochs" in part  # OneCycleLR's other way to give it
        takes_length = "total_steps" in targets.parameters_of(make)
        length = {"total_steps": steps} if takes_length and not has_length else {}
        scheduler = make(optimizer, **length)
        if isinstance(scheduler, Schedule):
            return scheduler
        _check_usable(scheduler, steps)
        return TorchSchedule(scheduler, optimizer, part | length)


def _check_usable(scheduler: object, steps: int) -> None:
    if isinstance(scheduler, ReduceLROnPlateau):
        raise TypeError(
            "it needs a score, but flowtrain steps a scheduler after every training step, with none; "
            "choose one that depends on the step alone, such as MultiStepLR"
        )
    if not isinstance(scheduler, LRScheduler):
        raise TypeError(f"expected a torch.optim.lr_scheduler.LRScheduler, got {type(scheduler).__name__}")
    if isinstance(scheduler, OneCycleLR) and scheduler.total_steps < steps:
        raise ValueError(
            f"it ends after {scheduler.total_steps} steps, but train.steps is {steps}; "
            f"set schedule.total_steps={steps}, or leave its length out"
        )
