"""What a network weighed on the way to its flows, so that a loss can teach those steps directly."""

from typing import NamedTuple

from torch import Tensor

SHARPNESS = 14.0  # turns scores into logits
NO_MATCH = 0.75  # the score of one more outcome: that the pixel is hidden in the second frame


class Scores(NamedTuple):
    level: int
    volume: (
        Tensor  # (B, shifts, h, w): over a square window, in the correlation's order; 1 is a perfect match
    )


class Choices(NamedTuple):
    level: int
    candidates: Tensor  # (B, 2, K, h, w), in pixels of the level
    logits: Tensor  # (B, K, h, w)


class Flows(list[Tensor]):
    """The usual list of flows, from coarse to fine."""

    def __init__(self) -> None:
        super().__init__()
        self.scores: list[Scores] = []
        self.choices: list[Choices] = []
