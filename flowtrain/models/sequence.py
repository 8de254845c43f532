"""Flow along a video, where one pair's second frame is the next pair's first."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowtrain.models.base import (
    FlowNetwork,
    PyramidNetwork,
    as_array,
    as_batch,
    check_frames,
    evaluating,
    resize,
)


class SequencePredictor:
    """Gives what `predict` gives, and keeps the last frame's features. The weights must not change."""

    def __init__(self, network: FlowNetwork) -> None:
        self._network = network
        self._last: tuple[NDArray[np.uint8], list[Tensor]] | None = None

    @torch.no_grad()
    def __call__(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.float32]:
        network = self._network
        if not isinstance(network, PyramidNetwork):
            return network.predict(first, second)
        check_frames(first, second)
        height, width = np.shape(first)[:2]

        def encode(frame: NDArray[np.uint8]) -> list[Tensor]:
            return network.encode(resize(as_batch(frame, network), size), levels)

        with evaluating(network):
            levels, size = network.levels(height, width), network.working_size(height, width)
            firsts = self._last[1] if self._last and np.array_equal(self._last[0], first) else encode(first)
            self._last = np.array(second), encode(second)  # a copy: a reader may reuse its buffer
            flow = network.for_frames(network.decode(firsts, self._last[1], levels), height, width)
        assert isinstance(flow, Tensor)
        return as_array(flow)
