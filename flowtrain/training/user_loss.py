"""Build a loss from its config. One that the user wrote is checked each time that the step calls it."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from flowtrain import targets
from flowtrain.data.pipeline.batch import Batch
from flowtrain.targets import TARGET, Part
from flowtrain.training.losses import LossConfig, MultiscaleLoss
from flowtrain.training.plain_data import as_plain_data


class UserLoss:
    """Calls `loss(flows, batch)`, or `loss(flows, batch, model=model)` if it has that argument."""

    def __init__(
        self, loss: Callable[..., Any], part: Part, model: nn.Module, autocast: AbstractContextManager[Any]
    ) -> None:
        self.module = loss if isinstance(loss, nn.Module) else nn.Module()  # its own weights and buffers
        as_plain_data(self.module.state_dict(), "loss")  # now, and not at the first checkpoint
        self._loss, self._part = loss, part
        call = loss.forward if isinstance(loss, nn.Module) else loss
        asks_for_model = "model" in targets.parameters_of(call)
        self._extras = {"model": model} if asks_for_model else {}
        # The model's further passes need the precision of its first.
        self._precision = autocast if asks_for_model else nullcontext()
        bound = call if isinstance(call, partial) else partial(call)
        try:
            inspect.signature(bound.func).bind(
                *bound.args, "flows", "batch", **bound.keywords, **self._extras
            )
        except TypeError as error:
            raise TypeError(f"cannot be called as loss(flows, batch): {error}") from None

    def __call__(self, flows: list[Tensor], batch: Batch) -> Tensor:
        with targets.blaming("loss", self._part), self._precision:
            value = self._loss(list(flows), batch, **self._extras)
            if not isinstance(value, Tensor):
                raise TypeError(f"it must return a tensor with one number, not a {type(value).__name__}")
            if value.dim():
                raise ValueError(
                    f"it must return one number, the mean over the batch, not the shape {tuple(value.shape)}"
                )
            if not value.requires_grad:
                raise ValueError("its result has no gradient; was it detached, or computed outside torch?")
            return value.to(batch.first.device, torch.float32)


def build_loss(
    config: LossConfig | Part,
    model: nn.Module,
    levels: list[int] | None,
    autocast: AbstractContextManager[Any],
) -> MultiscaleLoss | UserLoss:
    """A class is constructed, and so is a function that needs no further argument. Any other is the loss."""
    part = config if isinstance(config, dict) else {TARGET: "flowtrain.MultiscaleLoss", **asdict(config)}
    make = targets.maker("loss", part)
    target = getattr(make, "func", make)
    with targets.blaming("loss", part):
        if getattr(target, "__module__", None) in ("torch.nn.modules.loss", "torch.nn.functional"):
            raise TypeError(
                "it compares two tensors, but a loss is called as loss(flows, batch); "
                "name a function of your own that calls it with flows[-1] and batch.flow"
            )
        if inspect.isclass(target):
            loss = make(levels=levels) if issubclass(target, MultiscaleLoss) else make()
        else:
            loss = make if _needs_arguments(make) else make()
        return loss if type(loss) is MultiscaleLoss else UserLoss(loss, part, model, autocast)


def _needs_arguments(function: Callable[..., Any]) -> bool:
    parameters = targets.parameters_of(function).values()
    return any(one.default is one.empty and one.kind != one.VAR_KEYWORD for one in parameters)
