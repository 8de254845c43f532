"""The one training step. It never waits for the device: no value is read on the host."""

from typing import NamedTuple

import torch
from torch import Tensor

from flowtrain.data.augmentation import Augmentation
from flowtrain.data.batch import Batch, RawBatch
from flowtrain.models.base import FlowNetwork, resize
from flowtrain.profiling.clock import PhaseClock
from flowtrain.training.config import RunConfig
from flowtrain.training.losses import multiscale_loss
from flowtrain.training.optimizers import build_optimizer
from flowtrain.training.schedules import rate_factor


class StepFigures(NamedTuple):
    """Scalars that are still on the device."""

    loss: Tensor
    epe: Tensor
    zero_flow_epe: Tensor
    gradient_norm: Tensor


class TrainingStep:
    def __init__(self, model: FlowNetwork, config: RunConfig, device: torch.device) -> None:
        self.model = model.to(device).train()
        self.optimizer = build_optimizer(model, config.optimizer)
        self._config = config
        self._device = device
        self._augmentation = Augmentation(config.augment, device)
        self._levels = model.levels(*config.augment.crop)

    def learning_rate(self, step: int) -> float:
        config = self._config
        return config.optimizer.lr * rate_factor(config.schedule, step, config.train.steps)

    def __call__(self, raw: RawBatch, step: int, clock: PhaseClock) -> StepFigures:
        with clock.phase("data_wait"):
            raw = raw.to(self._device)
        with clock.phase("augmentation"):
            batch = self._augmentation(raw)
        with clock.phase("forward"):
            flows = self.model(batch.first, batch.second)
            loss = multiscale_loss(flows, self._levels, batch.flow, batch.valid, self._config.loss)
        with clock.phase("backward"):
            loss.backward()
        with clock.phase("optimizer"):
            gradient_norm = self._update(step)
        return StepFigures(loss.detach(), *_end_point_errors(flows[-1].detach(), batch), gradient_norm)

    def _update(self, step: int) -> Tensor:
        weights = list(self.model.parameters())
        norm = torch.nn.utils.get_total_norm([weight.grad for weight in weights if weight.grad is not None])
        if self._config.optimizer.clip_norm is not None:
            torch.nn.utils.clip_grads_with_norm_(weights, self._config.optimizer.clip_norm, norm)
        if self._config.schedule.starts_again(step):
            self.optimizer.state.clear()
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate(step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return norm


def _end_point_errors(flow: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Of the finest flow and of zero flow, over the batch's valid pixels at full size."""
    height, width = batch.flow.shape[2:]
    flow = resize(flow, (height, width))
    weights = batch.valid[:, 0] / batch.valid.sum().clamp(min=1)
    error, length = (
        (torch.hypot(*vectors.unbind(1)) * weights).sum() for vectors in (flow - batch.flow, batch.flow)
    )
    return error, length
