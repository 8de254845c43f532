"""The one training step. With a fused optimizer it reads no value, so it never waits for the device."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flowtrain.data.pipeline.augmentation import Augmentation
from flowtrain.data.pipeline.batch import Batch, RawBatch
from flowtrain.models.base import FlowNetwork, PyramidNetwork, resize
from flowtrain.profiling.clock import PhaseClock
from flowtrain.training.config import RunConfig
from flowtrain.training.distributed.replicas import Replicas
from flowtrain.training.graphs import Graphs, Result
from flowtrain.training.losses import multiscale_loss
from flowtrain.training.optim.optimizers import at_rate, build_optimizer, forget_state, step_if
from flowtrain.training.optim.scaler import LossScaler
from flowtrain.training.optim.schedules import rate_factor
from flowtrain.training.speed import Uploader


class StepFigures(NamedTuple):
    """Scalars of the global batch that are still on the device."""

    loss: Tensor
    epe: Tensor
    zero_flow_epe: Tensor
    gradient_norm: Tensor  # not finite if the step was skipped


class TrainingStep:
    def __init__(self, model: FlowNetwork, config: RunConfig, device: torch.device) -> None:
        speed = config.speed
        self.model = model.to(device, memory_format=speed.layout(device)).train()  # type: ignore[call-overload]
        if isinstance(model, PyramidNetwork):
            model.recomputes_activations = speed.recompute_activations
        self.optimizer = build_optimizer(model, config.optimizer, speed.fused_optimizer)
        self.scaler = LossScaler(device) if speed.precision == "float16" else None
        self._config = config
        self._device = device
        self._upload = Uploader(device, speed.overlap_copies)
        self._augmentation: Callable[[RawBatch], Batch] = Augmentation(config.augment, device)
        self._network: Any = model
        self._score = multiscale_loss
        if speed.compile:  # `self.model` stays as it is, for validation on frames of every size
            self._augmentation = torch.compile(self._augmentation, fullgraph=True)
            self._network = torch.compile(model, fullgraph=True, dynamic=False)
            self._score = torch.compile(multiscale_loss, fullgraph=True, dynamic=False)
        self.graphs = Graphs(device) if speed.cuda_graph else None
        # Any other optimizer decides on the host whether to step, which a graph cannot hold.
        self._captures_update = bool(self.graphs and self.optimizer.defaults["fused"])
        self._rate = torch.zeros((), device=device)  # a graph would fix a number
        self._levels = model.levels(*config.augment.crop)
        self._replicas: Replicas | None = None

    def replicate(self) -> None:
        """From now on each rank is given its share of a batch. All must call this together."""
        self._replicas = Replicas(self.model)

    def learning_rate(self, step: int) -> float:
        config = self._config
        return config.optimizer.lr * rate_factor(config.schedule, step, config.train.steps)

    def __call__(self, raw: RawBatch, step: int, clock: PhaseClock) -> StepFigures:
        with clock.phase("data_wait"):
            raw = self._upload(raw)
        pairs = self._config.train.batch_size if self._replicas else len(raw.first)
        if self.graphs:
            self.graphs.begin_step()
        parts = raw.split(self._config.train.micro_batch_size)
        sums = [self._pass(part, len(part.first) / pairs, clock) for part in parts]
        total = sum(sums[1:], sums[0])
        if self._replicas:
            with clock.phase("rank_wait"):
                self._replicas.add_up(total)
        loss, error, length, pixels = total.unbind()
        with clock.phase("optimizer"):
            gradient_norm = self._update(step, loss)
        pixels = pixels.clamp(min=1)
        return StepFigures(loss, error / pixels, length / pixels, gradient_norm)

    def _pass(self, raw: RawBatch, share: float, clock: PhaseClock) -> Tensor:
        """Adds the gradient of a `share` of the global batch. Returns its part of the figures' sums."""

        def forward(*tensors: Tensor) -> tuple[Tensor, Tensor]:
            loss, flow = self._loss(Batch(*tensors))
            return loss * share, flow

        def backward() -> None:
            scaled = loss * self.scaler.scale if self.scaler else loss
            scaled.backward()

        with clock.phase("augmentation"):
            batch = self._augmentation(raw)
        with clock.phase("forward"):
            loss, flow = self._part("forward", len(batch.first), forward, *batch)
        with clock.phase("backward"):
            self._part("backward", len(batch.first), backward)
        return torch.stack([loss.detach(), *_error_sums(flow.detach(), batch)])

    def _part(self, name: str, pairs: int, function: Callable[..., Result], *inputs: Tensor) -> Result:
        return self.graphs.run(name, pairs, function, *inputs) if self.graphs else function(*inputs)

    def _loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """And the finest flow."""
        precision = getattr(torch, self._config.speed.precision)
        with nullcontext() if precision == torch.float32 else torch.autocast(self._device.type, precision):
            flows = self._network(batch.first, batch.second)
        return self._score(flows, self._levels, batch.flow, batch.valid, self._config.loss), flows[-1]

    def _update(self, step: int, loss: Tensor) -> Tensor:
        rate = self.learning_rate(step)
        if self._config.schedule.starts_again(step):
            forget_state(self.optimizer)
        with at_rate(self.optimizer, rate, self._rate if self._captures_update else None):
            if not self._captures_update:
                return self._change_weights(loss)
            return self._part("update", 0, self._change_weights, loss).clone()

    def _change_weights(self, loss: Tensor) -> Tensor:
        """Returns the gradient's norm."""
        weights = list(self.model.parameters())
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        if self.scaler:
            self.scaler.unscale(gradients)
        norm = torch.nn.utils.get_total_norm(gradients)
        is_finite = (norm * norm + loss).isfinite()  # Adam keeps the squares
        if self._config.optimizer.clip_norm is not None:
            torch.nn.utils.clip_grads_with_norm_(weights, self._config.optimizer.clip_norm, norm)
        step_if(self.optimizer, is_finite)
        # A graph, and the ranks' exchange, count on the same tensors in every step.
        self.optimizer.zero_grad(set_to_none=not (self.graphs or self._replicas))
        if self.scaler:
            self.scaler.update(is_finite)
        return norm.where(is_finite, torch.nan)


def _error_sums(flow: Tensor, batch: Batch) -> tuple[Tensor, ...]:
    """Over the valid pixels at full size: the finest flow's error, zero flow's, and their number."""
    height, width = batch.flow.shape[2:]
    errors = resize(flow, (height, width)) - batch.flow, batch.flow
    return *((torch.hypot(*one.unbind(1)) * batch.valid[:, 0]).sum() for one in errors), batch.valid.sum()
