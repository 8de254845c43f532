"""Flow along a video, where one pair's second frame is the next pair's first."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from flowtrain.models.base import EncodedFrames, FlowNetwork, as_batch, check_frames, evaluating
from flowtrain.models.calling import Predictor, blaming_network
from flowtrain.ops import routes


class SequencePredictor:
    """Gives what a `Predictor` gives, but as a tensor on the network's device.

    It keeps the last frame and its pyramid, so neither that frame nor the weights may change.
    """

    def __init__(self, network: nn.Module) -> None:
        self._network, self._predictor = network, Predictor(network)
        self._last: tuple[NDArray[np.uint8], EncodedFrames] | None = None

    @torch.no_grad()
    def __call__(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> Tensor:
        network = self._network
        if not (isinstance(network, FlowNetwork) and routes.reuses_pyramids(network)):
            return self._predictor.on_device(first, second)
        check_frames(first, second, network)
        with evaluating(network), blaming_network(network, f"given frames of shape {first.shape}"):
            flow = network(self._encode(network, first), self._encode(network, second))
        return flow[0].permute(1, 2, 0).float()

    def _encode(self, network: FlowNetwork, frame: NDArray[np.uint8]) -> EncodedFrames:
        if self._last is None or not (self._last[0] is frame or np.array_equal(self._last[0], frame)):
            batch = as_batch(frame, network)
            self._last = frame, EncodedFrames(batch.shape, network.resize_and_encode(batch))
        return self._last[1]
