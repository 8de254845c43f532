"""Generated pairs with depth, a moving camera, thin and bare objects, blur and fog.

Layers are painted as in synthetic.py, so the ground truth is as exact.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from flowtrain.data.generator import textures
from flowtrain.data.generator.camera import Camera, Plane, SeenMotion, draw_motion
from flowtrain.data.generator.flatness import Flatness
from flowtrain.data.generator.optics import add_atmosphere, blur_kernel, blurred
from flowtrain.data.generator.scene_parts import (
    Outline,
    Points,
    Surface,
    direction,
    pixel_points,
    window_round,
)
from flowtrain.data.generator.synthetic import GeneratedPairs
from flowtrain.data.generator.textures import Image
from flowtrain.data.randomness import Stream, log_uniform, random_at
from flowtrain.data.sample import Sample

_SLOWEST_PIXELS = 0.6
_MOST_OBJECTS = 8
_TEXTURES = 2 * textures.BANK_SIZE  # for training; the held-out ones follow them


@dataclass(frozen=True)
class VariedPairs(GeneratedPairs):
    """`max_motion` bounds the camera's shift and an object's, which add up."""

    flat_share: float = 0.0

    def _draw(self, index: int) -> Sample:
        if index % 3 == 2:  # their large, bold objects teach small fast ones better than these scenes alone
            return super()._draw(index)
        random = random_at(Stream.VARIED_SCENE, self.held_out, index)
        flatness = Flatness.draw(random_at(Stream.FLATNESS, self.held_out, index), self.flat_share)
        scene = _Scene(random, self, flatness)
        radii = scene.extent * 0.07 * 10 ** random.random(random.integers(1, _MOST_OBJECTS + 1))
        # Mostly the large behind the small, which they would otherwise hide.
        for radius in sorted(radii.tolist(), key=lambda radius: -radius * log_uniform(random, 0.4, 2.5)):
            scene.add_object(radius)
        add_atmosphere(random, scene.frames)
        if flatness:
            flatness.finish(scene.frames, scene.flow)
        first, second = np.rint(scene.frames.clip(0, 255)).astype(np.uint8)
        flow = scene.flow.view(np.float32).reshape(*self.size, 2)
        return Sample(f"{index:06d}", first, second, flow, np.ones(self.size, bool))


class _Scene:
    """Starts as its background. Its layers share a pace, a palette and a lens."""

    def __init__(self, random: np.random.Generator, pairs: VariedPairs, flatness: Flatness | None) -> None:
        self._flatness = flatness
        self._random, self._pairs, self._pixels = random, pairs, pixel_points(*pairs.size)
        height, width = pairs.size
        self.extent = (height * width) ** 0.5
        self._pace = min(pairs.max_motion, log_uniform(random, _SLOWEST_PIXELS, 2 * pairs.max_motion))
        self._camera = Camera.draw(random, pairs.size, self._pace)
        self._room = SeenMotion(self._camera, self._camera.draw_room(random, pairs.size))
        self._moving_share = random.uniform(0 if self._camera.shows_depth else 0.5, 1)
        self._tone = random.uniform(50, 180) + random.uniform(0, 25) * random.normal(size=(3, 1))
        self._tone_spread = log_uniform(random, 12, 60)
        self._shutter = random.uniform(0.1, 0.5) if random.random() < 0.25 else 0.0
        self._defocused_share = 0.5 if random.random() < 0.25 else 0.0

        self.flow = self._room.at(self._pixels)
        surface, kernel = self._surface(0.075), self._blur(complex(self.flow[height // 2, width // 2]))
        places = self._pixels + self.flow, self._pixels
        self.frames = np.stack([blurred(surface.at(points), kernel) for points in places])

    def add_object(self, radius: float) -> None:
        random, (height, width) = self._random, self._pairs.size
        centre = complex(random.uniform(0, width), random.uniform(0, height))
        motion = self._motion(centre, radius)
        shift = complex(motion.at(np.array([centre], np.complex64))[0])
        draw = Outline.draw_branches if random.random() < 0.2 else Outline.draw
        outline, surface, kernel = (
            draw(random, centre + shift, radius),
            self._surface(0.15),
            self._blur(shift),
        )
        margin = 0 if kernel is None else len(kernel) // 2

        def cover(frame: Image, points: Points) -> NDArray[np.bool_]:
            """Returns the pixels that the object mostly covers."""
            if not points.size:
                return np.zeros(points.shape, bool)
            opacity = outline.opacity(points)
            seen = blurred(opacity, kernel)
            frame[:] = cv2.blendLinear(blurred(surface.at(points), kernel), frame, seen, 1 - seen)
            return opacity > 0.5

        window = window_round(outline.centre, radius + margin)
        cover(self.frames[1][window], self._pixels[window])
        window = window_round(centre, 1.6 * radius + margin)  # strain can make it larger in the first frame
        flow = motion.at(self._pixels[window])
        np.copyto(self.flow[window], flow, where=cover(self.frames[0][window], self._pixels[window] + flow))

    def _motion(self, centre: complex, radius: float) -> SeenMotion:
        random, most = self._random, self._pairs.max_motion
        if random.random() < 0.2:
            return self._room  # a patch of other paint: not every edge is an edge of the flow
        behind = float(self._room.nearness(np.array([centre], np.complex64))[0])
        plane = Plane(behind + (1 - behind) * random.random() ** 2)
        if random.random() >= self._moving_share:
            return SeenMotion(self._camera, (plane,))
        keeps_pace = random.random() < 0.5
        speed = (
            self._pace * log_uniform(random, 0.1, 1)
            if keeps_pace
            else log_uniform(random, min(0.5, most), most)
        )
        camera = self._camera if random.random() < 0.7 else None
        return SeenMotion(camera, (plane,), draw_motion(random, centre, radius, speed))

    def _surface(self, bare_share: float) -> Surface:
        random = self._random
        contrast = log_uniform(random, *((1, 6) if random.random() < bare_share else (6, 50)))
        mixing = random.normal(size=3) + random.uniform(0.05, 0.6) * random.normal(size=(3, 3))
        mixing *= contrast * 3**0.5 / np.linalg.norm(mixing)
        apart = random.normal() + random.uniform(0, 0.7) * random.normal(size=(3, 1))
        base = (self._tone + self._tone_spread * apart).clip(15, 245)
        numbers = (_TEXTURES, _TEXTURES + textures.BANK_SIZE) if self._pairs.held_out else (0, _TEXTURES)
        scale = direction(random) * log_uniform(random, 0.4, 1.4)
        surface = Surface(
            textures.texture(int(random.integers(*numbers))),
            complex(*random.uniform(0, textures.SIZE, 2)),
            scale,
            np.hstack([mixing, base]).astype(np.float32),
            scale * direction(random) * 0.8 * random.random() ** 3,
        )
        return self._flatness.paint(surface) if self._flatness else surface

    def _blur(self, shift: complex) -> Image | None:
        is_defocused = self._random.random() < self._defocused_share
        return blur_kernel(shift * self._shutter, self._random.uniform(0.5, 1.8) if is_defocused else 0.0)
