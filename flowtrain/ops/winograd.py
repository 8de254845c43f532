"""3x3 convolutions on a CPU with a quarter of the multiplications. kernels/winograd_cpu.cpp has the idea.

Maps are float32 and channels_last, and may be slices of a wider buffer. They are transformed a few
tiles at a time, so the scratch memory stays in the cache and does not grow with the map.
"""

import ctypes
import math
import struct
from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor
from torch.profiler import record_function

from flowtrain.ops.compiler import load_library
from flowtrain.paths import resource_dir

SOURCE_NAME = "winograd_cpu.cpp"
# These interpolation points are exact in binary, and round several times less than the usual 1 and 2.
_A, _B = 0.625, 1.5
_SCRATCH_BYTES = 3 * 2**20
_FEWEST_TILES = 96  # With fewer in a chunk, the weights' spectrum is read for too little work.


@cache
def library() -> ctypes.CDLL:
    return load_library(resource_dir("kernels") / SOURCE_NAME, f"-DPOINT_A={_A}", f"-DPOINT_B={_B}")


def tile_count(like: Tensor, dilation: int) -> int:
    """A tile is 4x4 output pixels that lie `dilation` apart."""
    batch, _, height, width = like.shape
    return batch * math.ceil(height / (4 * dilation)) * math.ceil(width / (4 * dilation)) * dilation**2


def forward(
    features: Tensor, weight: Tensor, bias: Tensor | None, dilation: int, out: Tensor, slope: float = 1.0
) -> None:
    """Writes leaky_relu(conv(features)) into `out`."""
    with record_function("flowtrain::convolution"):
        _convolve(features, _spectrum_of(weight, flipped=False).mT, dilation, out, bias, False, slope)


def input_gradient(grad: Tensor, weight: Tensor, dilation: int, out: Tensor, adds: bool) -> None:
    _convolve(grad, _spectrum_of(weight, flipped=True), dilation, out, None, adds, 1.0)


def weight_gradient(grad: Tensor, features: Tensor, dilation: int) -> Tensor:
    outputs, inputs = grad.shape[1], features.shape[1]
    total = grad.new_empty(36, outputs, inputs)
    for tiles, of_inputs, of_grad in _chunks(features, outputs, dilation):
        _call("inputs", features, dilation, tiles, of_inputs)
        _call("gradients", grad, dilation, tiles, of_grad)
        total.baddbmm_(of_grad.mT, of_inputs, beta=1 if tiles.start else 0)
    return (total.view(36, -1).T @ _weight_basis(flipped=False)).view(outputs, inputs, 3, 3)


def _convolve(
    source: Tensor, weights: Tensor, dilation: int, out: Tensor, bias: Tensor | None, adds: bool, slope: float
) -> None:
    bias = None if bias is None else bias.contiguous()
    for tiles, of_source, of_out in _chunks(source, out.shape[1], dilation):
        _call("inputs", source, dilation, tiles, of_source)
        torch.bmm(of_source, weights, out=of_out)
        _call("results", out, dilation, tiles, of_out, bias, adds, slope)


def _chunks(source: Tensor, outputs: int, dilation: int) -> Iterator[tuple[range, Tensor, Tensor]]:
    """Yields ranges of tiles, each with scratch memory for its input spectra and its output spectra."""
    inputs, total = source.shape[1], tile_count(source, dilation)
    most = max(_FEWEST_TILES, _SCRATCH_BYTES // (36 * 4 * (inputs + outputs)))
    chunks = math.ceil(total / most)
    each = math.ceil(total / chunks) | 1  # An even number would put the 36 planes in a few cache sets.
    for_inputs, for_outputs = source.new_empty(36 * each * inputs), source.new_empty(36 * each * outputs)
    for start in range(0, total, each):
        count = min(each, total - start)
        yield (
            range(start, start + count),
            for_inputs[: 36 * count * inputs].view(36, count, inputs),
            for_outputs[: 36 * count * outputs].view(36, count, outputs),
        )


def _spectrum_of(weight: Tensor, flipped: bool) -> Tensor:
    """The transformed weights, as (36, outputs, inputs)."""
    return (_weight_basis(flipped) @ weight.reshape(-1, 9).T).view(36, *weight.shape[:2])


@cache
def _weight_basis(flipped: bool) -> Tensor:
    """(36, 9). It evaluates a filter as a polynomial at each point, scaled for Lagrange interpolation."""
    points = torch.tensor([0, _A, -_A, _B, -_B], dtype=torch.float64, device="cpu")
    distances = (points[:, None] - points).fill_diagonal_(1).prod(1, keepdim=True)
    along = torch.cat([torch.linalg.vander(points, N=3) / distances, points.new_tensor([[0, 0, 1]])])
    basis = torch.kron(along, along).float()
    return basis.flip(1) if flipped else basis


def _call(
    name: str,
    image: Tensor,
    dilation: int,
    tiles: range,
    spectrum: Tensor,
    bias: Tensor | None = None,
    adds: bool = False,
    slope: float = 1.0,
) -> None:
    _, channels, height, width = image.shape
    assert image.dtype == torch.float32 and (image.stride(1) == 1 or channels == 1)
    fields = [height, width, channels, dilation, tiles.start, len(tiles), torch.get_num_threads()]
    fields += [image.data_ptr(), image.stride(0), *image.stride()[2:], spectrum.data_ptr()]
    fields += [0 if bias is None else bias.data_ptr(), adds]
    getattr(library(), f"winograd_{name}")(struct.pack(f"{len(fields)}qd", *fields, slope))
