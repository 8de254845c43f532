"""One copy of the network on each rank, through DistributedDataParallel."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from flowtrain.profiling.clock import PhaseClock


class Replicas:
    """Gradients are summed, not averaged: each pass weighs its loss by its share of the global batch."""

    def __init__(self, model: nn.Module, trial_loss: Callable[[nn.Module], Tensor]) -> None:
        self._on_last_bucket: Callable[[], object] = lambda: None
        trial_loss(model).backward()
        # DDP would wait for weights that the loss does not reach, and send the constant buffers each step.
        ignored = [name for name, weight in model.named_parameters() if weight.grad is None]
        ignored += [name for name, _ in model.named_buffers()]
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ignored)
        model.zero_grad()
        self.network = DistributedDataParallel(model)
        self.network.register_comm_hook(None, self._sum)
        # DDP regroups its buckets after the first pass, which reorders the sums of three or more ranks.
        # With that behind it, a resumed run's first step rounds as it would have.
        trial_loss(self.network).backward()
        model.zero_grad()

    @contextmanager
    def exchanging(self, is_last_pass: bool) -> Iterator[None]:
        """Round a forward and backward pass. Earlier passes of a step only accumulate."""
        with nullcontext() if is_last_pass else self.network.no_sync():
            yield

    @contextmanager
    def timing_the_wait(self, clock: PhaseClock) -> Iterator[None]:
        """Round a backward pass: what follows this rank's last gradient is `rank_wait`."""
        with ExitStack() as waiting:
            self._on_last_bucket = lambda: waiting.enter_context(clock.phase("rank_wait"))
            yield

    def add_up(self, figures: Tensor, clock: PhaseClock) -> None:
        """In place, over the ranks."""
        with clock.phase("rank_wait"):
            dist.all_reduce(figures)

    def _sum(self, _state: None, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:  # type: ignore[name-defined]
        if bucket.is_last():
            self._on_last_bucket()
        work = dist.all_reduce(bucket.buffer(), async_op=True)
        return work.get_future().then(lambda summed: summed.value()[0])
