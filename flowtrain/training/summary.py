"""Say what a run is about to do, so that a wrong recipe shows before its hours are spent."""

from collections.abc import Iterator

from flowtrain.training.config import RunConfig


def describe_recipe(config: RunConfig) -> Iterator[str]:
    train, loss, optimizer = config.train, config.loss, config.optimizer
    height, width = config.augment.crop
    exponent = f" (exponent {loss.exponent:g})" if loss.name == "robust" else ""
    yield (
        f"recipe: {train.steps:,} steps of {train.batch_size} pairs, crop {height}x{width}, "
        f"loss {loss.name}{exponent}, optimizer {optimizer.name}, learning rate {optimizer.lr:g}"
    )
    yield f"schedule: {_describe_schedule(config)}"


def _describe_schedule(config: RunConfig) -> str:
    schedule, steps = config.schedule, config.train.steps
    if schedule.name == "one_cycle":
        return (
            f"one_cycle, which peaks at step {max(1, int(schedule.warmup_share * steps)):,} and falls to zero"
        )
    stages = f", in stages of {schedule.stage_steps:,} steps" if schedule.stage_steps else ""
    if not schedule.milestones:
        return f"step, with no milestone{stages}"
    if steps <= (first := min(schedule.milestones)):
        return f"step, but the run ends before the first milestone at step {first:,}, so the rate never falls"
    reached = [milestone for milestone in sorted(schedule.milestones) if milestone < steps]
    later = f" and at {len(reached) - 1} later milestones" if len(reached) > 1 else ""
    return f"step, which multiplies the rate by {schedule.factor:g} at step {first:,}{later}{stages}"
