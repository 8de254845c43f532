"""Switches that change a step's time and memory, and its results only by rounding."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

from flowtrain.data.pipeline.batch import RawBatch
from flowtrain.errors import FlowtrainError, require_choice
from flowtrain.ops.convolution import allowing_winograd


@dataclass
class SpeedConfig:
    precision: str = "float32"  # of the convolutions and the correlation
    fused_optimizer: bool = True
    recompute_activations: bool = False
    compile: bool = False
    winograd: bool = True  # on a CPU; the rest are for a GPU
    tf32: bool = True
    autotune: bool = False
    channels_last: bool | None = None  # None: on a GPU
    overlap_copies: bool = True
    cuda_graph: bool = False
    deterministic: bool = False

    def __post_init__(self) -> None:
        require_choice("speed.precision", self.precision, ("float32", "bfloat16", "float16"))

    def check_against(self, device: torch.device) -> None:
        if self.cuda_graph and device.type != "cuda":
            raise FlowtrainError(f"speed.cuda_graph=true needs a GPU, not device={device}")
        if self.precision == "bfloat16" and device.type == "cuda" and not torch.cuda.is_bf16_supported(False):
            raise FlowtrainError("speed.precision=bfloat16: this GPU lacks that type; use float16")

    def layout(self, device: torch.device) -> torch.memory_format:
        """The weights' memory layout. The convolutions' results take the same."""
        is_last = device.type == "cuda" if self.channels_last is None else self.channels_last
        return torch.channels_last if is_last else torch.contiguous_format

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The switches that hold for the whole process, validation included."""
        cudnn: Any = torch.backends.cudnn
        before = cudnn.benchmark
        # TF32 is torch's default, so a program that has set either of its two flags for it is left alone.
        had_tf32 = not self.tf32 and cudnn.conv.fp32_precision == "tf32"
        try:
            cudnn.benchmark = self.autotune and not self.deterministic  # timings choose differently each time
            if had_tf32:
                cudnn.allow_tf32 = False
            with (
                allowing_winograd(self.winograd),
                _deterministic_algorithms() if self.deterministic else nullcontext(),
                explaining_compile_errors(),
            ):
                yield
        finally:
            cudnn.benchmark = before
            if had_tf32:
                cudnn.allow_tf32 = True


@contextmanager
def _deterministic_algorithms() -> Iterator[None]:
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        torch.use_deterministic_algorithms(True)
        yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)


@contextmanager
def explaining_compile_errors() -> Iterator[None]:
    """A new frame size compiles again, so these can come in any step."""
    try:
        yield
    except (TorchDynamoException, FailOnRecompileLimitHit) as error:
        cause = str(error).strip().partition("\n")[0]
        raise FlowtrainError(f"speed.compile=true failed: {cause}") from error


class Uploader:
    """Copies a batch to a GPU on a stream of its own, while the GPU is still busy with the step before."""

    def __init__(self, device: torch.device, overlaps: bool) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if overlaps and device.type == "cuda" else None

    def __call__(self, raw: RawBatch) -> RawBatch:
        if self._stream is None or raw.first.is_cuda:
            return raw.to(self._device)
        with torch.cuda.stream(self._stream):
            raw = raw.to(self._device)
        main = torch.cuda.current_stream(self._device)
        main.wait_stream(self._stream)
        for tensor in raw:
            tensor.record_stream(main)  # or the next copy could reuse its memory while the step reads it
        return raw
