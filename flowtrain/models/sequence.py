"""Flow along a video, where one pair's second frame is the next pair's first."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowtrain.models.base import EncodedFrames, FlowNetwork, as_batch, check_frames, evaluating
from flowtrain.ops import routes


class SequencePredictor:
    """Gives what `predict` gives, but as a tensor on the network's device.

    It keeps the last frame and its pyramid, so neither that frame nor the weights may change.
    """

    def __init__(self, network: FlowNetwork) -> None:
        self._network = network
        self._last: tuple[NDArray[np.uint8], EncodedFrames] | None = None

    @torch.no_grad()
    def __call__(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> Tensor:
        network = self._network
        check_frames(first, second, network)
        with evaluating(network):
            if routes.reuses_pyramids(network):
                flow = network(self._encode(first), self._encode(second))
            else:
                flow = network(as_batch(first, network), as_batch(second, network))
        return flow[0].permute(1, 2, 0).float()

    def _encode(self, frame: NDArray[np.uint8]) -> EncodedFrames:
        if self._last is None or not (self._last[0] is frame or np.array_equal(self._last[0], frame)):
            batch = as_batch(frame, self._network)
            self._last = frame, EncodedFrames(batch.shape, self._network.resize_and_encode(batch))
        return self._last[1]
