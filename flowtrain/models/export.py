"""Write a network as ONNX, and check it with onnxruntime."""

import importlib.util
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from flowtrain.atomic import check_writable, write_bytes
from flowtrain.errors import FlowtrainError
from flowtrain.models.building import is_built_in
from flowtrain.models.calling import Predictor, blaming_network, final_flow

TOLERANCE_PIXELS = 0.001
OPSET = 18


class _FinalFlow(nn.Module):
    """A user's network, with the one output at the frames' size that `predict` makes of its flows."""

    def __init__(self, network: nn.Module, frames: tuple[Tensor, Tensor]) -> None:
        super().__init__()
        predictor = Predictor(network)
        predictor.of_batches(*frames)
        self.network, self.padded = network, bool(predictor.padded_sizes)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return final_flow(self.network, first, second, self.padded)


def export_onnx(network: nn.Module, size: tuple[int, int], path: Path) -> float:
    """`network` is on the CPU, in evaluation mode. The file takes frames of this height and width.

    Returns the file's mean distance from torch's flow in px.
    """
    for package in ("onnx", "onnxscript", "onnxruntime"):
        if importlib.util.find_spec(package) is None:
            raise FlowtrainError(
                f"export needs {package}, from the onnx extra: run scripts/setup.sh onnx, "
                'or pip install ".[onnx]" in a checkout'
            )
    check_writable(path)
    frames = moving_texture(size)
    model = network if is_built_in(network) else _FinalFlow(network, frames).eval()
    with _quietly(), blaming_network(network, "while it was exported"):
        program = torch.export.export(model, frames)
        exported = torch.onnx.export(
            program,
            input_names=["first", "second"],
            output_names=["flow"],
            opset_version=OPSET,
            verbose=False,
        )
    assert exported is not None
    proto = exported.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    content = proto.SerializeToString()
    with torch.no_grad():
        distance = float(np.linalg.norm(_run(content, frames) - model(*frames).numpy(), axis=1).mean())
    if not distance <= TOLERANCE_PIXELS:
        raise FlowtrainError(
            f"{path}: not written, since onnxruntime's flow is {distance:.2g} px from torch's, "
            f"and {TOLERANCE_PIXELS} is allowed"
        )
    write_bytes(path, content)
    return distance


def moving_texture(size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    height, width = size
    noise = torch.rand(1, 3, height // 4 + 2, width // 4 + 2, generator=torch.Generator().manual_seed(0))
    scene = interpolate(noise, scale_factor=4, mode="bilinear")
    return scene[..., :height, :width].contiguous(), scene[..., 2 : height + 2, 3 : width + 3].contiguous()


def _run(content: bytes, frames: tuple[Tensor, Tensor]) -> Any:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return session.run(None, {"first": frames[0].numpy(), "second": frames[1].numpy()})[0]


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and of packages that we do not use."""
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for log in map(logging.getLogger, ("torch.onnx", "onnxscript")):
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)
        yield
