"""Generated pairs with the pixels of the first frame that the second does not show."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch

from flowtrain.data.generator import synthetic, varied
from flowtrain.data.generator.canvas import Canvas
from flowtrain.data.generator.layers import Outline, Surface
from flowtrain.data.sample import Frame, Mask
from flowtrain.models.base import FlowNetwork
from flowtrain.ops.occlusion import occluded


class Case(NamedTuple):
    first: Frame
    second: Frame
    hidden: Mask


class _HidingCanvas(Canvas):
    """Each object hides what is painted so far wherever that lands on it, and itself shows in full."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.covered = np.zeros(self.flow.shape, bool)

    def add_object(self, surface: Surface, outline: Outline, motion: Any, *rest: Any, **more: Any) -> None:
        before, lands_on_it = self.flow.copy(), outline.opacity(self._pixels + self.flow) > 0.5
        super().add_object(surface, outline, motion, *rest, **more)
        is_its_own = (self.flow != before) | (lands_on_it & (self.flow == motion.at(self._pixels)))
        self.covered = (self.covered | lands_on_it) & ~is_its_own

    def hidden(self) -> Mask:
        target, (height, width) = self._pixels + self.flow, self.flow.shape
        leaves_sideways = np.abs(target.real - (width - 1) / 2) > width / 2
        return self.covered | leaves_sideways | (np.abs(target.imag - (height - 1) / 2) > height / 2)


def generated_cases(count: int, size: tuple[int, int] = (256, 320)) -> Iterator[Case]:
    """The held-out scenes of `data=varied`."""
    pairs = varied.VariedPairs(size, 32, count, held_out=True)
    for index in range(count):
        with (
            mock.patch.object(varied, "Canvas", _HidingCanvas),
            mock.patch.object(synthetic, "Canvas", _HidingCanvas),
        ):
            canvas = pairs._paint(index)
        assert isinstance(canvas, _HidingCanvas)
        sample = canvas.sample(index)
        yield Case(sample.first, sample.second, canvas.hidden())


def f1_score(model: FlowNetwork, cases: Iterable[Case], margin: int = 0) -> float:
    """Over all pixels of all pairs that are `margin` or more from the border."""
    both = either = 0
    for first, second, hidden in cases:
        flows = model.predict(np.stack([first, second]), np.stack([second, first]))
        masks = np.stack([occluded(*torch.from_numpy(flows).movedim(-1, 1)[:, None])[0, 0].numpy(), hidden])
        masks = masks[:, margin : hidden.shape[0] - margin, margin : hidden.shape[1] - margin]
        both, either = both + int(masks.all(0).sum()), either + int(masks.sum())
    return 2 * both / either
