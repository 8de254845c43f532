"""The one training step: augment, forward, loss, backward, clip, update.

With a fused optimizer the step never reads a tensor's value, so the host never waits for the device.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn

from flowtrain.data.pipeline.batch import Batch, RawBatch
from flowtrain.models.base import resize
from flowtrain.profiling.clock import PhaseClock
from flowtrain.training.buffers import Buffers
from flowtrain.training.distributed.replicas import Replicas
from flowtrain.training.graphs import Graphs
from flowtrain.training.memory import IN_A_STEP, explaining_memory_errors
from flowtrain.training.optim.schedulers import TorchSchedule
from flowtrain.training.optim.schedules import Schedule
from flowtrain.training.speed import explaining_compile_errors


class StepMetrics(NamedTuple):
    """Scalars for the whole batch, over all ranks. They are still on the device."""

    loss: Tensor
    epe: Tensor
    zero_flow_epe: Tensor  # what predicting no motion would score
    gradient_norm: Tensor  # before clipping; NaN if the step was skipped


@dataclass
class TrainStep:
    model: nn.Module
    upload: Callable[[RawBatch], RawBatch]  # an Uploader, which copies a batch to the device
    augment: Callable[[RawBatch], Batch]  # an Augmentation
    forward: Callable[[Tensor, Tensor], list[Tensor]]  # the model, compiled or under autocast if asked
    loss: Callable[[list[Tensor], Batch], Tensor]  # a MultiscaleLoss or a UserLoss
    loss_module: nn.Module  # holds the loss's own weights and buffers, if it has any
    backward: Callable[[Tensor], None]
    weights: list[nn.Parameter]  # the model's and the loss's
    buffers: Buffers  # such as BatchNorm's statistics
    optimizer: torch.optim.Optimizer
    step_optimizer_if: Callable[[Tensor], None]  # a ConditionalStep
    schedule: Schedule | TorchSchedule
    scaler: torch.amp.GradScaler  # disabled except for float16
    graphs: Graphs  # just calls the functions that it is given, unless speed.cuda_graph is on
    clip_norm: float | None
    micro_batch_size: int | None
    seed: Callable[..., None]  # seeds the global generators, from the run's seed and its arguments
    replicas: Replicas | None = None  # under torchrun
    is_half_updated: bool = False  # true during the update, and so after an error in it

    @explaining_memory_errors(IN_A_STEP)
    @explaining_compile_errors()
    def __call__(self, raw: RawBatch, step: int, clock: PhaseClock) -> StepMetrics:
        with clock.phase("data_wait"):
            raw = self.upload(raw)
        self.graphs.begin_step()
        with self.buffers.undone_on_error():
            loss, error, zero_flow_error, pixels = self._accumulate_gradient(raw, step, clock).unbind()
        self.is_half_updated = True
        with clock.phase("optimizer"), self.schedule.applied(step):
            self.seed(step, "update")  # alike on all ranks, or an optimizer's noise would drive them apart
            gradient_norm = self.graphs.run_update(self._update, loss)
            self.buffers.undo_if_skipped(gradient_norm)
        self.is_half_updated = False
        pixels = pixels.clamp(min=1)
        return StepMetrics(loss, error / pixels, zero_flow_error / pixels, gradient_norm)

    def _accumulate_gradient(self, raw: RawBatch, step: int, clock: PhaseClock) -> Tensor:
        """Add up the gradients, and the results of `_forward_backward`, over micro-batches and ranks."""
        batch_size = self.replicas.batch_size if self.replicas else len(raw.first)
        position = self.replicas.first_position if self.replicas else 0
        results = []
        with self.replicas.meeting_after(clock) if self.replicas else nullcontext():
            for micro_batch in raw.split(self.micro_batch_size):
                self.seed(step, position)
                results.append(self._forward_backward(micro_batch, batch_size, clock))
                position += len(micro_batch.first)
        sums = reduce(torch.add, results)  # one tensor, so that the ranks exchange all four in one message
        if self.replicas:
            with clock.phase("rank_wait"):
                self.replicas.all_reduce(sums)
        return sums

    def _forward_backward(self, micro_batch: RawBatch, batch_size: int, clock: PhaseClock) -> Tensor:
        """Accumulate one micro-batch's gradient. Return its loss, followed by its `_error_sums`."""
        pairs = len(micro_batch.first)
        with clock.phase("augmentation"):
            batch = self.augment(micro_batch)
        with clock.phase("forward"):
            compute_loss = partial(self._compute_loss, pairs / batch_size)
            loss, flow = self.graphs.run("forward", pairs, compute_loss, *batch)
        with clock.phase("backward"):
            self.graphs.run("backward", pairs, lambda: self.backward(self.scaler.scale(loss)))
        return torch.stack([loss.detach(), *_error_sums(flow.detach(), batch)])

    def _compute_loss(self, fraction: float, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss, weighted by the micro-batch's `fraction` of the batch, and the finest flow."""
        batch = Batch(*tensors)
        flows = self.forward(batch.first, batch.second)
        return self.loss(flows, batch) * fraction, flows[-1]

    def _update(self, loss: Tensor) -> Tensor:
        """Clip and apply the gradient, unless it or the loss is not finite. Return the gradient's norm."""
        self.scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.get_total_norm([one.grad for one in self.weights if one.grad is not None])
        is_finite = (norm * norm + loss).isfinite()  # squared, since Adam stores the gradient's square
        if self.clip_norm is not None:
            torch.nn.utils.clip_grads_with_norm_(self.weights, self.clip_norm, norm)
        self.step_optimizer_if(is_finite)
        self.scaler.update()
        # A CUDA graph needs the gradients to stay at the same addresses.
        self.optimizer.zero_grad(set_to_none=not self.graphs.enabled)
        return norm.where(is_finite, torch.nan)


def _error_sums(flow: Tensor, batch: Batch) -> tuple[Tensor, ...]:
    """Sum the end-point error of `flow` and of zero flow over the valid pixels, and count those pixels."""
    height, width = batch.flow.shape[2:]
    errors = resize(flow, (height, width)) - batch.flow, batch.flow
    sums = [(torch.hypot(*error.unbind(1)) * batch.valid[:, 0]).sum() for error in errors]
    return *sums, batch.valid.sum()
