"""The learning rate as a function of the step, so there is no state to save."""

from dataclasses import dataclass, field

from flowtrain.errors import require, require_choice


@dataclass
class ScheduleConfig:
    name: str = "step"
    milestones: list[int] = field(default_factory=list)  # step: multiply by `factor` at each
    factor: float = 0.5
    warmup_share: float = 0.05  # one_cycle: rise linearly for this share of the run, then fall to 0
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

    def starts_again(self, step: int) -> bool:
        return (
            self.name == "step" and self.stage_steps is not None and step > 0 and step % self.stage_steps == 0
        )


def rate_factor(config: ScheduleConfig, step: int, total_steps: int) -> float:
    """The share of the highest rate that `step` uses, counting from 0."""
    if config.name == "step":
        stage, step = divmod(step, config.stage_steps) if config.stage_steps else (0, step)
        highest = config.stage_factors[min(stage, len(config.stage_factors) - 1)]
        return highest * config.factor ** sum(step >= milestone for milestone in config.milestones)
    rising_steps = int(config.warmup_share * total_steps)
    if step < rising_steps:
        return (step + 1) / rising_steps
    return (total_steps - step) / (total_steps - rising_steps)
