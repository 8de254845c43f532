"""Flow along a video, where one pair's second frame is the next pair's first."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import interpolate

from flowtrain.models.base import EncodedFrames, FlowNetwork, as_batch, check_memory, evaluating
from flowtrain.models.calling import Predictor, blaming_network
from flowtrain.ops import routes

Frame = NDArray[np.uint8]


class SequencePredictor:
    """Gives what a `Predictor` gives, but as a tensor on the network's device.

    The network sees the frames resized by `scale`, and the flow has their own size and pixels all the same.
    It keeps the last two frames and their pyramids, so neither those frames nor the weights may change.
    """

    def __init__(self, network: nn.Module, scale: float = 1.0) -> None:
        self._network, self._predictor, self._scale = network, Predictor(network), scale
        self._recent: list[tuple[Frame, EncodedFrames]] = []  # the latest comes last

    @torch.no_grad()
    def __call__(self, first: Frame, second: Frame) -> Tensor:
        height, width = first.shape[:2]
        rows, columns = (max(1, round(side * self._scale)) for side in (height, width))
        check_memory(self._network, rows, columns)
        if (rows, columns) == (height, width):
            return self._flow(first, second)
        how = cv2.INTER_AREA if self._scale < 1 else cv2.INTER_CUBIC
        resized = (cv2.resize(one, (columns, rows), interpolation=how) for one in (first, second))
        flow = self._flow(*(np.asarray(one, np.uint8) for one in resized))
        flow = interpolate(
            flow.permute(2, 0, 1)[None], (height, width), mode="bilinear", antialias=self._scale > 1
        )
        return flow[0].permute(1, 2, 0) * flow.new_tensor([width / columns, height / rows])

    def _flow(self, first: Frame, second: Frame) -> Tensor:
        network = self._network
        if not (isinstance(network, FlowNetwork) and routes.reuses_pyramids(network)):
            return self._predictor.on_device(first, second)
        with evaluating(network), blaming_network(network, f"given frames of shape {first.shape}"):
            flow = network(self._encode(network, first), self._encode(network, second))
        return flow[0].permute(1, 2, 0).float()

    def _encode(self, network: FlowNetwork, frame: Frame) -> EncodedFrames:
        places = (n for n, (old, _) in enumerate(self._recent) if old is frame or np.array_equal(old, frame))
        if (place := next(places, None)) is not None:
            self._recent.append(self._recent.pop(place))
        else:
            del self._recent[:-1]  # first, so that three pyramids are never held at once
            batch = as_batch(frame, network)
            self._recent.append((frame, EncodedFrames(batch.shape, network.resize_and_encode(batch))))
        return self._recent[-1][1]
