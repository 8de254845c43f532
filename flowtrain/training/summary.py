"""A recipe in words, so that a wrong one shows before its hours are spent."""

from collections.abc import Iterator

from torch import nn

from flowtrain.training.config import RunConfig


def describe_recipe(config: RunConfig, model: nn.Module) -> Iterator[str]:
    yield f"model: {config.model.name}, {sum(weight.numel() for weight in model.parameters()):,} parameters"
    train, loss, optimizer = config.train, config.loss, config.optimizer
    height, width = config.augment.crop
    exponent = f" (exponent {loss.exponent:g})" if loss.name == "robust" else ""
    yield (
        f"recipe: {train.steps:,} steps of {train.batch_size} pairs, crop {height}x{width}, "
        f"loss {loss.name}{exponent}, optimizer {optimizer.name}, learning rate {optimizer.lr:g}"
    )
    yield f"schedule: {_describe_schedule(config)}"


def plateau_remedies(config: RunConfig) -> list[str]:
    """What to try if this recipe learns nothing."""
    optimizer, remedies = config.optimizer, []
    if not config.model.normalize_features:
        remedies.append("model.normalize_features=true: without it the cost volume starts almost flat")
    remedies.append(f"another optimizer.lr (now {optimizer.lr:g}); 1e-4 to 4e-4 suits model=pwcnet")
    if optimizer.name == "adam" and optimizer.weight_decay and config.loss.reduction == "mean":
        remedies.append("loss.reduction=sum or optimizer=adamw: Adam's weight decay swamps a mean loss")
    remedies.append("milder augmentation (augment=none), and a look at the flow pictures in TensorBoard")
    return remedies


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
