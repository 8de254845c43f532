"""The scenes of `data=varied`, with depth, a moving camera, thin and bare objects, blur and fog."""

from dataclasses import dataclass

import numpy as np

from flowtrain.data.generator import textures
from flowtrain.data.generator.camera import Camera, Plane, SeenMotion, draw_motion
from flowtrain.data.generator.canvas import Canvas
from flowtrain.data.generator.effects import Flatness, add_atmosphere, blur_kernel
from flowtrain.data.generator.layers import Outline, Surface, direction, pixel_points
from flowtrain.data.generator.synthetic import GeneratedPairs
from flowtrain.data.generator.textures import Image
from flowtrain.data.randomness import Stream, log_uniform, random_at

_SLOWEST_PIXELS = 0.6
_MOST_OBJECTS = 8
_TEXTURES = 2 * textures.BANK_SIZE  # Training uses these, and the held-out textures follow them.


@dataclass(frozen=True)
class VariedPairs(GeneratedPairs):
    """`max_motion` bounds the camera's shift and an object's, which add up."""

    flat_share: float = 0.0

    def _paint(self, index: int) -> Canvas:
        if index % 3 == 2:  # With plain scenes mixed in, a network learns small, fast objects better.
            return super()._paint(index)
        random = random_at(Stream.VARIED_SCENE, self.held_out, index)
        flatness = Flatness.draw(random_at(Stream.FLATNESS, self.held_out, index), self.flat_share)
        scene = Scene(random, self, flatness)
        radii = scene.extent * 0.07 * 10 ** random.random(random.integers(1, _MOST_OBJECTS + 1))
        scene.add_objects(radii.tolist())
        add_atmosphere(random, scene.canvas.frames)
        if flatness:
            flatness.finish(scene.canvas.frames, scene.canvas.flow)
        return scene.canvas


class Scene:
    """Draws one scene's layers, which share a pace (a typical motion in pixels), a palette and a lens."""

    def __init__(self, random: np.random.Generator, pairs: VariedPairs, flatness: Flatness | None) -> None:
        self._random, self._pairs, self._flatness = random, pairs, flatness
        height, width = pairs.size
        self.extent = (height * width) ** 0.5
        self.pace = self._draw_pace()
        self._camera, planes = self._draw_view()
        self._room = SeenMotion(self._camera, planes)
        self._moving_fraction = random.uniform(0 if self._camera.shows_depth else 0.5, 1)
        self._tone = random.uniform(50, 180) + random.uniform(0, 25) * random.normal(size=(3, 1))
        self._tone_spread = log_uniform(random, 12, 60)
        self._shutter = random.uniform(0.1, 0.5) if random.random() < 0.25 else 0.0
        self._defocused_fraction = 0.5 if random.random() < 0.25 else 0.0

        flow = self._room.at(pixel_points(height, width))
        self.canvas = Canvas(flow, self._background(), self._blur(complex(flow[height // 2, width // 2])))

    def add_objects(self, radii: list[float]) -> None:
        """Large objects mostly go behind small ones, which they would otherwise hide."""
        for radius in sorted(radii, key=lambda radius: -radius * log_uniform(self._random, 0.4, 2.5)):
            self.add_object(radius)

    def add_object(self, radius: float) -> None:
        random, (height, width) = self._random, self._pairs.size
        centre = complex(random.uniform(0, width), random.uniform(0, height))
        motion = self._motion(centre, radius)
        shift = complex(motion.at(np.array([centre], np.complex64))[0])
        draw = Outline.draw_branches if random.random() < 0.2 else Outline.draw
        outline = draw(random, centre + shift, radius)
        self.canvas.add_object(self._surface(0.15), outline, motion, centre, 1.6 * radius, self._blur(shift))

    def _draw_pace(self) -> float:
        most = self._pairs.max_motion
        return min(most, log_uniform(self._random, _SLOWEST_PIXELS, 2 * most))

    def _draw_view(self) -> tuple[Camera, tuple[Plane, ...]]:
        camera = Camera.draw(self._random, self._pairs.size, self.pace)
        return camera, camera.draw_room(self._random, self._pairs.size)

    def _background(self) -> Surface:
        return self._surface(0.075)

    def _motion(self, centre: complex, radius: float) -> SeenMotion:
        random, most = self._random, self._pairs.max_motion
        if random.random() < 0.2:
            return self._room  # a patch of other paint: not every edge is an edge of the flow
        behind = float(self._room.nearness(np.array([centre], np.complex64))[0])
        plane = Plane(behind + (1 - behind) * random.random() ** 2)
        if random.random() >= self._moving_fraction:
            return SeenMotion(self._camera, (plane,))
        if random.random() < 0.5:
            speed = self.pace * log_uniform(random, 0.1, 1)
        else:
            speed = log_uniform(random, min(0.5, most), most)
        camera = self._camera if random.random() < 0.7 else None
        return SeenMotion(camera, (plane,), draw_motion(random, centre, radius, speed))

    def _surface(self, bare_probability: float) -> Surface:
        random = self._random
        is_bare = random.random() < bare_probability
        contrast = log_uniform(random, 1, 6) if is_bare else log_uniform(random, 6, 50)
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
        is_defocused = self._random.random() < self._defocused_fraction
        return blur_kernel(shift * self._shutter, self._random.uniform(0.5, 1.8) if is_defocused else 0.0)
