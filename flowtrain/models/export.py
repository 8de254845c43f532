"""Write a network as ONNX, and check it with onnxruntime."""

import importlib.util
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from flowtrain.atomic import check_writable, write_bytes
from flowtrain.errors import FlowtrainError
from flowtrain.models.base import FlowNetwork
from flowtrain.models.building import is_built_in
from flowtrain.models.calling import Predictor, blaming_network, final_flow

TOLERANCE_PIXELS = 0.001
Size = tuple[int, int]  # height, width
_INPUTS, _OUTPUT = ["first", "second"], "flow"
_OPTIONS: dict[str, Any] = {"input_names": _INPUTS, "output_names": [_OUTPUT], "opset_version": 18}


class Sizes(NamedTuple):
    """The frames that a graph takes. Its pyramid has the depth that torch gives to the `usual` size."""

    least: Size
    usual: Size
    most: Size

    @property
    def is_range(self) -> bool:
        return self.least != self.most

    def to_check(self) -> list[Size]:
        """The one near the usual size mostly has its depth, and would show a size that the graph has kept."""
        height, width = (min(usual + 10, most) for usual, most in zip(self.usual, self.most, strict=True))
        return sorted({*self, (height, width)})

    def __str__(self) -> str:
        if self.is_range:
            return (
                f"{_spelled(self.least)} to {_spelled(self.most)}, with the pyramid of {_spelled(self.usual)}"
            )
        return f"size={_spelled(self.usual)}"


class _FinalFlow(nn.Module):
    """A user's network, with the one output at the frames' size that `predict` makes of its flows."""

    def __init__(self, network: nn.Module, frames: tuple[Tensor, Tensor]) -> None:
        super().__init__()
        predictor = Predictor(network)
        predictor.of_batches(*frames)
        self.network, self.padded = network, bool(predictor.padded_sizes)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return final_flow(self.network, first, second, self.padded)


def export_onnx(network: nn.Module, sizes: Sizes, path: Path) -> float:
    """`network` is on the CPU, in evaluation mode. Returns the file's distance from torch's flow in px."""
    for package in ("onnx", "onnxscript", "onnxruntime"):
        if importlib.util.find_spec(package) is None:
            raise FlowtrainError(
                f"export needs {package}, from the onnx extra: run scripts/setup.sh onnx, "
                'or pip install ".[onnx]" in a checkout'
            )
    check_writable(path)
    # An odd size skips no resizing or padding that another size needs, and has the same depth.
    example = (sizes.usual[0] | 1, sizes.usual[1] | 1) if sizes.is_range else sizes.usual
    frames = moving_texture(example)
    model = network if is_built_in(network) else _FinalFlow(network, frames).eval()
    with _quietly(), blaming_network(network, "while it was exported"), torch.no_grad():
        is_traced = sizes.is_range or is_built_in(network)
        proto = _traced(model, frames, sizes) if is_traced else _exported(model, frames)
    content = proto.SerializeToString()
    distance = _check(content, model, sizes, path)
    write_bytes(path, content)
    return distance


def _traced(model: nn.Module, frames: tuple[Tensor, Tensor], sizes: Sizes) -> Any:
    """TorchScript's tracer follows the sizes, and fixes each loop over the levels at the example's length.

    On a pyramid of thousands of small operations it takes seconds, where torch.export takes minutes.
    """
    import onnx

    axes = {name: {2: "height", 3: "width"} for name in (*_INPUTS, _OUTPUT)} if sizes.is_range else None
    buffer: Any = io.BytesIO()
    torch.onnx.export(model, frames, buffer, dynamo=False, dynamic_axes=axes, **_OPTIONS)
    proto = onnx.load_from_string(buffer.getvalue())
    # The tracer loses track of the sizes that never change.
    proto.graph.output[0].type.CopyFrom(proto.graph.input[0].type)
    proto.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 2
    onnx.helper.set_model_props(proto, {"min_size": _spelled(sizes.least), "max_size": _spelled(sizes.most)})
    return proto


def _exported(model: nn.Module, frames: tuple[Tensor, Tensor]) -> Any:
    """torch.export knows more operators, which a user's network may need."""
    exported = torch.onnx.export(torch.export.export(model, frames), verbose=False, **_OPTIONS)
    assert exported is not None
    proto = exported.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return proto


def _check(content: bytes, model: nn.Module, sizes: Sizes, path: Path) -> float:
    """Run the graph on each size to check. Where torch's pyramid has another depth, it need only work."""
    import onnxruntime

    options, distances = onnxruntime.SessionOptions(), []
    options.log_severity_level = 4  # It would print each error that it raises.
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    for size in sizes.to_check():
        frames, refusal = moving_texture(size), f"{path}: not written, since at size {_spelled(size)}"
        try:
            [flow] = session.run(None, {name: one.numpy() for name, one in zip(_INPUTS, frames, strict=True)})
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise FlowtrainError(f"{refusal} onnxruntime fails: {str(error)[-200:].strip()}") from error
        if flow.shape != (1, 2, *size) or not np.isfinite(flow).all():
            raise FlowtrainError(f"{refusal} onnxruntime's flow has another size, or is not finite")
        if isinstance(model, FlowNetwork) and model.levels(*size) != model.levels(*sizes.usual):
            continue
        with torch.no_grad():
            distances.append(float(np.linalg.norm(flow - model(*frames).numpy(), axis=1).mean()))
        if not distances[-1] <= TOLERANCE_PIXELS:
            raise FlowtrainError(
                f"{refusal} onnxruntime's flow is {distances[-1]:.2g} px from torch's, "
                f"and {TOLERANCE_PIXELS} is allowed"
            )
    return max(distances)


def _spelled(size: Size) -> str:
    return "[{},{}]".format(*size)


def moving_texture(size: Size) -> tuple[Tensor, Tensor]:
    height, width = size
    noise = torch.rand(1, 3, height // 4 + 2, width // 4 + 2, generator=torch.Generator().manual_seed(0))
    scene = interpolate(noise, scale_factor=4, mode="bilinear")
    return scene[..., :height, :width].contiguous(), scene[..., 2 : height + 2, 3 : width + 3].contiguous()


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and of packages that we do not use."""
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for log in map(logging.getLogger, ("torch.onnx", "onnxscript")):
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)
        yield
