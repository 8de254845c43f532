"""Check a backend's kernels against the reference, on inputs small enough for every first use."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from flowtrain.errors import FlowtrainError
from flowtrain.ops import reference
from flowtrain.ops.search import Pair, Search, as_pair

Pass = Callable[..., object]  # with the arguments of `reference.forward` or `reference.backward`


@dataclass(frozen=True)
class Case:
    shape: tuple[int, int, int, int]
    radius: int | Pair = 4
    dilation: int | Pair = 1
    layout: torch.memory_format = torch.contiguous_format
    mean: bool = True
    stride: int = 1  # the inputs are every so many pixels of larger tensors

    def arranged(self, features: Tensor) -> Tensor:
        """A copy in this case's layout."""
        larger = features.repeat_interleave(self.stride, 2).repeat_interleave(self.stride, 3)
        return larger.contiguous(memory_format=self.layout)[:, :, :: self.stride, :: self.stride]

    @property
    def search(self) -> Search:
        return Search(as_pair(self.radius), as_pair(self.dilation), self.mean)

    def __str__(self) -> str:
        layout = str(self.layout).removeprefix("torch.")
        return f"shape {self.shape}, radius {self.radius}, dilation {self.dilation}, {layout}"


# Together they reach every CUDA kernel, and each way in which it reads and writes memory.
CASES = (
    Case((2, 12, 29, 36)),
    Case((1, 36, 29, 36), layout=torch.channels_last),
    Case((1, 5, 30, 35), radius=3),
    Case((2, 19, 6, 7)),
    Case((1, 9, 7, 11), radius=5, dilation=2, layout=torch.channels_last),
    Case((1, 6, 8, 64), radius=(1, 6), dilation=2),
    Case((1, 8, 8, 64), radius=(0, 8), layout=torch.channels_last),
    Case((1, 3, 8, 67), radius=(2, 1), dilation=(1, 3)),
)


def verify(forward: Pass, backward: Pass, device: torch.device, dtype: torch.dtype) -> None:
    for case in CASES:
        verify_case(forward, backward, device, dtype, case)


def verify_case(forward: Pass, backward: Pass, device: torch.device, dtype: torch.dtype, case: Case) -> None:
    """Raises if the result or a gradient differs from float64's by more than rounding."""
    # Its own generator, so that a seeded program draws the same numbers whenever the check runs.
    generator = torch.Generator().manual_seed(0)
    batch, _, height, width = case.shape
    shapes = (batch, case.search.shifts, height, width), case.shape, case.shape
    inputs = [torch.randn(shape, generator=generator, device="cpu").to(dtype) for shape in shapes]
    expected = _run(reference.forward, reference.backward, [tensor.double() for tensor in inputs], case)
    grad, *pair = (tensor.to(device, memory_format=case.layout) for tensor in inputs)
    actual = _run(forward, backward, [grad, *map(case.arranged, pair)], case)
    # One rounding to the stored type, after a sum in float32 or float64.
    rtol, atol = torch.finfo(dtype).eps, 200 * torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    for name, got, wanted in zip(
        ("result", "first gradient", "second gradient"), actual, expected, strict=True
    ):
        error = (got.cpu().double() - wanted).abs()
        if not (error <= atol + rtol * wanted.abs()).all():
            raise FlowtrainError(
                f"the correlation's {dtype} kernels are wrong on '{device}': the {name} is off by "
                f"{error.max():.3g} at {case}. Use the slow backend 'reference', and report this with the "
                "output of `flowtrain doctor`"
            )


def _run(forward: Pass, backward: Pass, inputs: list[Tensor], case: Case) -> list[Tensor]:
    grad, first, second = inputs
    # NaN shows what a kernel leaves unwritten.
    out, grad_first, grad_second = outputs = [torch.full_like(tensor, torch.nan) for tensor in inputs]
    forward(first, second, out, case.search)
    backward(grad, first, second, grad_first, grad_second, case.search)
    return outputs
