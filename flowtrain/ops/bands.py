"""Run layers on a large map one band of rows at a time, so that their hidden features are never whole."""

from collections.abc import Callable, Sequence

from torch import Tensor

from flowtrain.ops.convolution import empty_map


def in_bands(
    layers: Callable[[list[Tensor]], list[Tensor]], inputs: Sequence[Tensor], reach: int, count: int
) -> list[Tensor]:
    """`layers` must keep the size, and each row of their outputs may depend on `reach` rows to each side."""
    height = inputs[0].shape[2]
    results: list[Tensor] = []
    for band in range(count):
        top, bottom = band * height // count, (band + 1) * height // count
        start = max(top - reach, 0)
        outputs = layers([one[:, :, start : bottom + reach] for one in inputs])
        if not results:
            results = [_empty_with_height(output, height) for output in outputs]
        for result, output in zip(results, outputs, strict=True):
            result[:, :, top:bottom] = output[:, :, top - start : bottom - start]
        del outputs, output  # They would otherwise stay alive during the next band.
    return results


def _empty_with_height(band: Tensor, height: int) -> Tensor:
    return empty_map(band[:, :, :1].expand(-1, -1, height, -1), band.shape[1], band.stride(1) == 1)
