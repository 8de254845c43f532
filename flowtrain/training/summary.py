"""A recipe in words, so that a wrong one shows before its hours are spent."""

import logging
from collections.abc import Iterator
from typing import Any

from torch import nn

from flowtrain.models.building import name_of
from flowtrain.targets import TARGET
from flowtrain.training.config import RunConfig
from flowtrain.units import pairs

_MOST_FINE_TUNING_RATE = 1e-3
log = logging.getLogger(__name__)


def describe_recipe(config: RunConfig, model: nn.Module) -> Iterator[str]:
    yield f"model: {name_of(model)}, {_describe_parameters(model)}"
    train, rate = config.train, _learning_rate(config)
    height, width = config.augment.crop
    loss = config.loss
    exponent = (
        f" (exponent {loss.exponent:g})" if not isinstance(loss, dict) and loss.name == "robust" else ""
    )
    yield (
        f"recipe: {train.steps:,} steps of {pairs(train.batch_size)}, crop {height}x{width}, "
        f"loss {_name(loss)}{exponent}, optimizer {_name(config.optimizer)}"
        + ("" if rate is None else f", learning rate {rate:g}")
    )
    yield f"schedule: {_describe_schedule(config)}"


def warn_of_a_wrong_start(config: RunConfig) -> None:
    """For a new run, whose recipe may suit other weights than those it starts from."""
    if config.checkpoint is None and config.follows:
        log.warning(
            "this recipe is meant to go on from experiment=%s, and starts from random weights; "
            "set checkpoint=FILE",
            config.follows,
        )
    optimizer = config.optimizer
    if (
        config.checkpoint is not None
        and not isinstance(optimizer, dict)
        and optimizer.lr > _MOST_FINE_TUNING_RATE
    ):
        log.warning(
            "optimizer.lr=%g suits training from scratch, and can undo what these weights have learned; "
            "to fine-tune, try 2e-4, or experiment=finetune",
            optimizer.lr,
        )


def plateau_remedies(config: RunConfig) -> list[str]:
    """What to try if this recipe learns nothing."""
    optimizer, loss, remedies = config.optimizer, config.loss, []
    if isinstance(config.model, dict):
        if not isinstance(loss, dict) and loss.name == "robust" and loss.exponent < 1:
            remedies.append("loss=epe: this loss pulls only weakly on large errors, and so favours zero flow")
    elif not config.model.normalize_features:
        remedies.append("model.normalize_features=true: without it the cost volume starts almost flat")
    if isinstance(optimizer, dict):
        remedies.append("another optimizer.lr")
    else:
        usual = "" if isinstance(config.model, dict) else "; 1e-4 to 4e-4 suits model=pwcnet"
        remedies.append(f"another optimizer.lr (now {optimizer.lr:g}){usual}")
        is_mean = not isinstance(loss, dict) and loss.reduction == "mean"
        if optimizer.name == "adam" and optimizer.weight_decay and is_mean:
            remedies.append("loss.reduction=sum or optimizer=adamw: Adam's weight decay swamps a mean loss")
    remedies.append("milder augmentation (augment=none), and a look at the flow pictures in TensorBoard")
    return remedies


def _name(section: Any) -> str:
    return section[TARGET] if isinstance(section, dict) else section.name


def _learning_rate(config: RunConfig) -> float | None:
    rate = config.optimizer.get("lr") if isinstance(config.optimizer, dict) else config.optimizer.lr
    return rate if isinstance(rate, int | float) else None


def _describe_parameters(model: nn.Module) -> str:
    text = f"{sum(weight.numel() for weight in model.parameters()):,} parameters"
    if frozen := sum(weight.numel() for weight in model.parameters() if not weight.requires_grad):
        text += f", of which {frozen:,} are frozen"
    if resting := sum(not layer.training for layer in model.modules()):
        text += f"; modules that stay in evaluation mode: {resting}"
    return text


def _describe_schedule(config: RunConfig) -> str:
    schedule, steps = config.schedule, config.train.steps
    if isinstance(schedule, dict):
        return f"{schedule[TARGET]}, stepped after every training step"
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
