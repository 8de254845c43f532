"""Generated pairs with exact ground truth: textured layers that move and hide each other.

A layer is painted into the second frame at each pixel q, and into the first frame at p + motion(p).
Both frames therefore show the same point of the layer wherever the flow says so, for any motion,
and nothing has to be inverted.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from flowtrain.data.generator import textures
from flowtrain.data.generator.scene_parts import Motion, Outline, Points, Surface, pixel_points, window_round
from flowtrain.data.generator.textures import Image
from flowtrain.data.randomness import Stream, log_uniform, random_at
from flowtrain.data.sample import Sample


@dataclass(frozen=True)
class GeneratedPairs:
    """Pair `index` is a function of the index and these fields alone."""

    size: tuple[int, int]  # height, width
    max_motion: float  # the largest shift of a layer, in pixels
    pairs: int
    held_out: bool = False  # other scenes, from other textures

    def __len__(self) -> int:
        return self.pairs

    def __getitem__(self, index: int) -> Sample:
        if not 0 <= index < self.pairs:
            raise IndexError(index)
        return self._draw(index)

    def _draw(self, index: int) -> Sample:
        random = random_at(Stream.SCENE, self.held_out, index)
        first, second = np.zeros((2, *self.size, 3), np.float32)
        flow = np.zeros(self.size, np.complex64)
        for layer in self._layers(random):
            layer.paint(first, second, flow)
        return Sample(
            f"{index:06d}",
            np.rint(first.clip(0, 255)).astype(np.uint8),
            np.rint(second.clip(0, 255)).astype(np.uint8),
            flow.view(np.float32).reshape(*self.size, 2),
            np.ones(self.size, bool),
        )

    def _layers(self, random: np.random.Generator) -> list["_Layer"]:
        """Back to front."""
        height, width = self.size
        extent = (height * width) ** 0.5
        first_texture = textures.BANK_SIZE * self.held_out
        camera = Motion.draw(random, complex(width, height) / 2, extent / 2, self.max_motion)
        layers = [_Layer(Surface.draw(random, first_texture), camera, None)]
        for _ in range(random.integers(1, 7)):
            centre = complex(random.uniform(0, width), random.uniform(0, height))
            radius = extent * log_uniform(random, 0.1, 0.6)
            # Half of the objects ride with the background, as in a scene seen by a moving camera.
            carried = camera.shift if random.random() < 0.5 else 0
            motion = Motion.draw(random, centre, radius, self.max_motion, carried)
            outline = Outline.draw(random, centre + motion.shift, radius)
            layers.append(_Layer(Surface.draw(random, first_texture), motion, outline))
        return layers


@dataclass(frozen=True)
class _Layer:
    surface: Surface
    motion: Motion
    outline: Outline | None  # None fills the frame

    def paint(self, first: Image, second: Image, flow: Points) -> None:
        pixels = pixel_points(*flow.shape)
        if self.outline is None:
            flow[:] = self.motion.at(pixels)
            first[:], second[:] = self.surface.at(pixels + flow), self.surface.at(pixels)
            return
        window = window_round(self.outline.centre, self.outline.radius)
        self._cover(self.outline, second[window], pixels[window])
        # The margin leaves room for the strain, by which the object is larger in the first frame.
        window = window_round(self.motion.centre, 1.4 * self.outline.radius)
        motion = self.motion.at(pixels[window])
        np.copyto(
            flow[window], motion, where=self._cover(self.outline, first[window], pixels[window] + motion)
        )

    def _cover(self, outline: Outline, frame: Image, points: Points) -> NDArray[np.bool_]:
        """Paint over `frame`, and return the pixels that the object mostly covers."""
        if not points.size:
            return np.zeros(points.shape, bool)
        opacity = outline.opacity(points)
        frame[:] = cv2.blendLinear(self.surface.at(points), frame, opacity, 1 - opacity)
        return opacity > 0.5
