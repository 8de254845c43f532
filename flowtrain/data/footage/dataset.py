"""The data set of data=frames. It enters training as a user's own class does."""

import logging
import math
import os
import random
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from flowtrain.data.footage.clips import find_clips
from flowtrain.data.footage.motion import is_cut, is_repeated, shrunk
from flowtrain.data.io.sequences import wanted_frames
from flowtrain.data.io.series import FrameChoice
from flowtrain.data.randomness import Stream, random_at
from flowtrain.data.sample import Frame
from flowtrain.errors import FlowtrainError, require, require_choice, require_size
from flowtrain.paths import user_path

FEWEST_TO_HOLD_OUT = 10  # pairs; with fewer, each is needed for training
_STRETCHES = 4  # of held-out pairs, so that they show more than one part of the footage
# In place of a pair with no motion, a few are tried at random, and then those of one shared pool. So if the
# footage is mostly still, no pair of the pool is read twice in vain, and no item fails late in a run.
_RANDOM_TRIES, _POOL = 8, 1000
log = logging.getLogger(__name__)


class Footage(Dataset[tuple[Frame, Frame, None]]):
    """Pairs of consecutive frames from a video, a folder of frames, or a folder of either.

    docs/unlabelled.md has the arguments. An item is two (H, W, 3) uint8 RGB frames, and None for their flow.
    In place of a scene cut, a repeated frame or a damaged one, it is another pair, and always the same one.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None,
        split: str = "all",
        held_out: float = 0.1,
        frames: str | None = None,
        max_step: float | None = None,
        start: int = 0,
        stop: int | None = None,
        stride: int = 1,
        crop: Sequence[int] | None = None,
        max_pixels: int | None = None,
        skip_cuts: bool = True,
    ) -> None:
        if root is None:
            raise FlowtrainError("data=frames needs data.root=FOLDER_OR_VIDEO")
        require_choice("data.split", split, ("train", "val", "all"))
        is_fraction = isinstance(held_out, int | float) and 0 <= held_out <= 0.5
        require(is_fraction, "data.held_out", "a fraction from 0 to 0.5", held_out)
        require(max_pixels is None or max_pixels > 0, "data.max_pixels", "above 0", max_pixels)
        if crop is not None:
            require_size("data.crop", list(crop))
        self.root, self._crop, self._max_pixels = user_path(str(root)), crop, max_pixels
        choice, self._skips_cuts = FrameChoice(frames, max_step, "data."), skip_cuts
        self._clips, left_out = find_clips(self.root, choice, wanted_frames(start, stop, stride, "data."))
        counts = [len(clip.numbers) - 1 for clip in self._clips]
        clips, places = np.repeat(range(len(counts)), counts), np.concatenate([np.arange(n) for n in counts])
        self._pairs = np.stack([clips, places], 1)[_in_split(clips, split, held_out)].tolist()
        self._is_held_out = split == "val" and len(self._pairs) < len(clips)
        self._faults: dict[int, str] = {}  # of the pairs that are known to show no motion
        self._said: set[str] = set()
        if split != "val":
            log.info("footage: %s, %d frames in %d clip(s)", self.root, len(clips) + len(counts), len(counts))
            for cause in left_out:
                log.warning("left out %s", cause)

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: int) -> tuple[Frame, Frame, None]:
        frames = self._with_motion(index)
        if self._crop is not None:
            frames = _random_window(frames, self._crop)
        if self._max_pixels is not None:
            frames = [shrunk(one, math.sqrt(3 * self._max_pixels / one.size)) for one in frames]
        return frames[0], frames[1], None

    def shares_pairs_with(self, other: "Footage") -> bool:
        return not set(self._names()).isdisjoint(other._names())

    def _names(self) -> Iterator[str]:
        return (self._clips[clip].name(self._clips[clip].numbers[place]) for clip, place in self._pairs)

    def _with_motion(self, index: int) -> list[Frame]:
        """Faults are looked for only now, since decoding a long video beforehand would take many minutes."""
        for other in _candidates(index, len(self)):
            if other not in self._faults and (frames := self._read(other)):
                return frames
        fault, which = self._faults[index], "held-out pairs" if self._is_held_out else "pairs"
        advice = "; if those are not cuts, set data.skip_cuts=false" if fault.endswith("cut") else ""
        advice += "; to hold none out, set data.held_out=0" if self._is_held_out else ""
        tried = min(len(self), _POOL)
        raise FlowtrainError(f"{fault}, and none of {tried} {which} can be used in its place{advice}")

    def _read(self, index: int) -> list[Frame] | None:
        number, place = self._pairs[index]
        clip = self._clips[number]
        try:
            frames = clip.pair(place)
            if is_repeated(frames, clip, place):
                kind = "a repeated frame"
            elif self._skips_cuts and is_cut(*frames):
                kind = "a scene cut"
            else:
                return frames
            self._faults[index] = f"{clip.name(clip.numbers[place + 1])}: is {kind}"
        except FlowtrainError as error:
            kind = self._faults[index] = str(error)
        if kind not in self._said:
            self._said.add(kind)
            log.warning("%s; such pairs are skipped", self._faults[index])
        return None


def _candidates(index: int, count: int) -> Iterator[int]:
    """The pair itself, and then its substitutes, which are drawn only if they are needed."""
    yield index
    choices = random_at(Stream.FOOTAGE, index)
    yield from choices.integers(count, size=_RANDOM_TRIES).tolist()
    pool = random_at(Stream.FOOTAGE).choice(count, min(count, _POOL), replace=False)
    yield from choices.permutation(pool).tolist()


def _in_split(clips: NDArray[np.int64], split: str, held_out: float) -> NDArray[np.bool_]:
    """A mask of the pairs, given each one's clip. No frame is in both a training and a held-out pair."""
    count = len(clips)
    if split == "all" or count < FEWEST_TO_HOLD_OUT or not held_out:
        return np.ones(count, bool)
    held = max(1, round(held_out * count))
    stretches = max(1, min(_STRETCHES, held, (count - held) // 6))  # Each costs the two pairs beside it.
    is_held_out = np.zeros(count, bool)
    for number in range(stretches):  # Not at the ends, where fades and credits are.
        length = (held + number) // stretches
        start = (2 * number + 1) * count // (2 * stretches) - length // 2
        is_held_out[start : start + length] = True
    shares_a_frame, follows = is_held_out.copy(), clips[1:] == clips[:-1]
    shares_a_frame[1:] |= is_held_out[:-1] & follows
    shares_a_frame[:-1] |= is_held_out[1:] & follows
    return is_held_out if split == "val" else ~shares_a_frame


def _random_window(frames: list[Frame], crop: Sequence[int]) -> list[Frame]:
    """From `crop` up to the frame's size, and shrunk to `crop`. A large window holds large motion whole.

    The zoom of the augmentation would not do: it skips pixels, and the loss would take that for change.
    """
    size = frames[0].shape[:2]
    if (most := min(size[0] / crop[0], size[1] / crop[1])) < 1:
        return frames
    factor = most ** random.random()
    height, width = round(crop[0] * factor), round(crop[1] * factor)
    top, left = random.randint(0, size[0] - height), random.randint(0, size[1] - width)
    windows = (frame[top : top + height, left : left + width] for frame in frames)
    return [
        np.asarray(cv2.resize(one, crop[::-1], interpolation=cv2.INTER_AREA), np.uint8) for one in windows
    ]
