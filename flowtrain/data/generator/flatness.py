"""Areas with no texture at all, as in animation, screen recordings, clipped skies and video in bars.

A network that has never seen one invents motion there, and it spreads to the objects beside it.
"""

from dataclasses import dataclass, replace

import numpy as np

from flowtrain.data.generator.scene_parts import Points, Surface
from flowtrain.data.generator.textures import Image
from flowtrain.data.randomness import log_uniform


@dataclass(frozen=True)
class Flatness:
    """Of one scene. It has its own random numbers, so the scene's layout stays as it would have been."""

    random: np.random.Generator
    surface_share: float

    @staticmethod
    def draw(random: np.random.Generator, scene_share: float) -> "Flatness | None":
        return Flatness(random, random.uniform(0.3, 0.9)) if random.random() < scene_share else None

    def paint(self, surface: Surface) -> Surface:
        """The same surface, or one of a single colour, or with a smooth gradient."""
        if self.random.random() >= self.surface_share:
            return surface
        if self.random.random() < 0.5:
            return replace(surface, colours=surface.colours * np.array([0, 0, 0, 1], np.float32))
        enlargement = log_uniform(self.random, 15, 300)
        return replace(surface, scale=surface.scale / enlargement, squeeze=surface.squeeze / enlargement)

    def finish(self, frames: Image, flow: Points) -> None:
        """In place, on (2, H, W, 3) and (H, W): perhaps an exposure that clips, and a bar at one edge."""
        random = self.random
        if random.random() < 0.3:
            pivot = random.choice([0, 255])
            frames[:] = pivot + (frames - pivot) * random.uniform(1.3, 2.5)
        if random.random() < 0.15:
            axis = int(random.integers(2))
            size = flow.shape[axis]
            width = int(size * random.uniform(0.1, 0.5))
            span = slice(width) if random.random() < 0.5 else slice(size - width, size)
            bar = (slice(None), span) if axis else (span, slice(None))
            frames[0][bar] = frames[1][bar] = flow[bar] = 0
