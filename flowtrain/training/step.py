"""The one training step. It never waits for the device: no value is read on the host."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from flowtrain.data.augmentation import Augmentation
from flowtrain.data.batch import Batch, RawBatch
from flowtrain.models.base import FlowNetwork, resize
from flowtrain.profiling.clock import PhaseClock
from flowtrain.training.config import RunConfig
from flowtrain.training.losses import multiscale_loss
from flowtrain.training.optimizers import build_optimizer, forget_state, step_if
from flowtrain.training.replicas import Replicas
from flowtrain.training.scaler import LossScaler
from flowtrain.training.schedules import rate_factor


class StepFigures(NamedTuple):
    """Scalars of the global batch that are still on the device."""

    loss: Tensor
    epe: Tensor
    zero_flow_epe: Tensor
    gradient_norm: Tensor  # not finite if the step was skipped


class TrainingStep:
    def __init__(self, model: FlowNetwork, config: RunConfig, device: torch.device) -> None:
        self.model = model.to(device).train()
        self.optimizer = build_optimizer(model, config.optimizer, config.speed.fused_optimizer)
        self.scaler = LossScaler(device) if config.speed.precision == "float16" else None
        self._config = config
        self._device = device
        self._augmentation = Augmentation(config.augment, device)
        self._levels = model.levels(*config.augment.crop)
        self._replicas: Replicas | None = None

    def replicate(self, example: RawBatch) -> None:
        """From now on each rank is given its share of a batch. All must call this together."""
        batch = self._augmentation(example.split(1)[0].to(self._device))
        self._replicas = Replicas(self.model, lambda network: self._loss(network, batch)[0])

    def learning_rate(self, step: int) -> float:
        config = self._config
        return config.optimizer.lr * rate_factor(config.schedule, step, config.train.steps)

    def __call__(self, raw: RawBatch, step: int, clock: PhaseClock) -> StepFigures:
        with clock.phase("data_wait"):
            raw = raw.to(self._device)
        pairs = self._config.train.batch_size if self._replicas else len(raw.first)
        parts, sums = raw.split(self._config.train.micro_batch_size), []
        for part in parts:
            with self._replicas.exchanging(part is parts[-1]) if self._replicas else nullcontext():
                sums.append(self._pass(part, len(part.first) / pairs, clock))
        total = sum(sums[1:], sums[0])
        if self._replicas:
            self._replicas.add_up(total, clock)
        loss, error, length, pixels = total.unbind()
        with clock.phase("optimizer"):
            gradient_norm = self._update(step, loss)
        pixels = pixels.clamp(min=1)
        return StepFigures(loss, error / pixels, length / pixels, gradient_norm)

    def _pass(self, raw: RawBatch, share: float, clock: PhaseClock) -> Tensor:
        """Adds the gradient of a `share` of the global batch. Returns its part of the figures' sums."""
        replicas = self._replicas
        with clock.phase("augmentation"):
            batch = self._augmentation(raw)
        with clock.phase("forward"):
            loss, flow = self._loss(replicas.network if replicas else self.model, batch)
            loss = loss * share
        with clock.phase("backward"):
            scaled = loss * self.scaler.scale if self.scaler else loss
            with replicas.timing_the_wait(clock) if replicas else nullcontext():
                scaled.backward()
        return torch.stack([loss.detach(), *_error_sums(flow.detach(), batch)])

    def _loss(self, network: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        """And the finest flow."""
        precision = getattr(torch, self._config.speed.precision)
        with nullcontext() if precision == torch.float32 else torch.autocast(self._device.type, precision):
            flows = network(batch.first, batch.second)
        return multiscale_loss(flows, self._levels, batch.flow, batch.valid, self._config.loss), flows[-1]

    def _update(self, step: int, loss: Tensor) -> Tensor:
        weights = list(self.model.parameters())
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        if self.scaler:
            self.scaler.unscale(gradients)
        norm = torch.nn.utils.get_total_norm(gradients)
        is_finite = (norm * norm + loss).isfinite()  # Adam keeps the squares
        if self._config.optimizer.clip_norm is not None:
            torch.nn.utils.clip_grads_with_norm_(weights, self._config.optimizer.clip_norm, norm)
        if self._config.schedule.starts_again(step):
            forget_state(self.optimizer)
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate(step)
        step_if(self.optimizer, is_finite)
        self.optimizer.zero_grad()
        if self.scaler:
            self.scaler.update(is_finite)
        return norm.where(is_finite, torch.nan)


def _error_sums(flow: Tensor, batch: Batch) -> tuple[Tensor, ...]:
    """Over the valid pixels at full size: the finest flow's error, zero flow's, and their number."""
    height, width = batch.flow.shape[2:]
    errors = resize(flow, (height, width)) - batch.flow, batch.flow
    return *((torch.hypot(*one.unbind(1)) * batch.valid[:, 0]).sum() for one in errors), batch.valid.sum()
