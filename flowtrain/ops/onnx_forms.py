"""ONNX has no correlation, so each of torch's two exporters is given the op in plain operators."""

from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.nn.functional import pad

from flowtrain.ops.search import Pair


def register(library: torch.library.Library) -> None:
    name = "flowtrain::correlation"
    torch.library.register_torch_dispatch(name, FunctionalTensorMode, _decompose_for_onnx, lib=library)
    torch.onnx.register_custom_op_symbolic(name, _symbolic, opset_version=11)


def _decompose_for_onnx(mode: Any, op: Any, types: Any, arguments: Any, keywords: Any) -> Tensor:
    """The default exporter runs the program once more in this mode. So does the compiler, which keeps the op.

    An entry in torch's table of decompositions would be simpler, but Inductor may refuse an op that has one.
    """
    if not torch.onnx.is_in_onnx_export():
        return mode.__torch_dispatch__(op, types, arguments, keywords)
    with mode:
        return _decomposed(*arguments, **keywords)


def _decomposed(
    first: Tensor,
    second: Tensor,
    radius: Pair,
    dilation: Pair,
    backend: str,
    channels_last: bool = False,
    mean: bool = True,
) -> Tensor:
    """Takes all vertical shifts at once. With a slice for each shift, exporting takes minutes."""
    height, width = first.shape[2:]
    rows, columns = radius[0] * dilation[0], radius[1] * dilation[1]
    tops, lefts = range(0, 2 * rows + 1, dilation[0]), range(0, 2 * columns + 1, dilation[1])
    padded = pad(second, [columns, columns, rows, rows])
    shifted, first = torch.stack([padded.narrow(2, top, height) for top in tops], 2), first[:, :, None]
    reduce = torch.mean if mean else torch.sum
    costs = [reduce(first * shifted.narrow(4, left, width), 1) for left in lefts]
    return torch.stack(costs, 2).flatten(1, 2)


@torch.onnx.symbolic_helper.parse_args("v", "v", "is", "is", "s", "b", "b")
def _symbolic(
    graph: Any,
    first: Any,
    second: Any,
    radius: list[int],
    dilation: list[int],
    backend: str,
    channels_last: bool,
    mean: bool,
) -> Any:
    """For `dynamo=False`, which builds ONNX's nodes directly. It takes the steps of `_decomposed`."""

    def constant(*values: int) -> Any:
        return graph.op("Constant", value_t=torch.tensor(values))

    def windows(tensor: Any, axis: int, reach: int, step: int) -> list[Any]:
        """An end counts from the back, so that any size fits."""
        bounds = [(start, start - 2 * reach or 2**62) for start in range(0, 2 * reach + 1, step)]
        return [graph.op("Slice", tensor, *map(constant, (start, end, axis))) for start, end in bounds]

    def along(name: str, tensor: Any, axis: int, **attributes: int) -> Any:
        if graph.opset >= (18 if name == "ReduceMean" else 13):  # From then on, the axes are an input.
            return graph.op(name, tensor, constant(axis), **attributes)
        return graph.op(name, tensor, axes_i=[axis], **attributes)

    rows, columns = radius[0] * dilation[0], radius[1] * dilation[1]
    padded = graph.op("Pad", second, constant(*[0, 0, rows, columns] * 2))
    bands = windows(along("Unsqueeze", padded, 2), 3, rows, dilation[0])
    shifted, first = graph.op("Concat", *bands, axis_i=2), along("Unsqueeze", first, 2)
    costs = [
        along("ReduceMean" if mean else "ReduceSum", graph.op("Mul", first, window), 1, keepdims_i=0)
        for window in windows(shifted, 4, columns, dilation[1])
    ]
    row_by_row = torch.arange(len(costs) * len(bands)).view(len(costs), -1).t().flatten().tolist()
    return graph.op("Gather", graph.op("Concat", *costs, axis_i=1), constant(*row_by_row), axis_i=1)
