"""The learning rate as a function of the step, so there is no state to save."""

from dataclasses import dataclass, field

from flowtrain.errors import require, require_choice


@dataclass
class ScheduleConfig:
    name: str = "step"
    milestones: list[int] = field(default_factory=list)  # step: multiply by `factor` at each
    factor: float = 0.5
    warmup_share: float = 0.05  # one_cycle: rise linearly for this share of the run, then fall to 0

    def __post_init__(self) -> None:
        require_choice("schedule.name", self.name, ("step", "one_cycle"))
        require(all(step > 0 for step in self.milestones), "schedule.milestones", "above 0", self.milestones)
        require(0 < self.factor <= 1, "schedule.factor", "above 0 and at most 1", self.factor)
        require(0 <= self.warmup_share < 1, "schedule.warmup_share", "from 0 to under 1", self.warmup_share)


def rate_factor(config: ScheduleConfig, step: int, total_steps: int) -> float:
    """The share of the highest rate that `step` uses, counting from 0."""
    if config.name == "step":
        return config.factor ** sum(step >= milestone for milestone in config.milestones)
    rising_steps = int(config.warmup_share * total_steps)
    if step < rising_steps:
        return (step + 1) / rising_steps
    return (total_steps - step) / (total_steps - rising_steps)
