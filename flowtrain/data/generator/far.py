"""The scenes of `data=far`: varied scenes with fast objects, and with parts of the frame that stand still."""

from dataclasses import dataclass, replace

import numpy as np

from flowtrain.data.generator import textures
from flowtrain.data.generator.camera import Camera, Plane, SeenMotion, draw_motion
from flowtrain.data.generator.canvas import Canvas
from flowtrain.data.generator.effects import (
    add_atmosphere,
    add_bars,
    add_flicker,
    add_sensor_noise,
    add_shadow,
    change_exposure,
)
from flowtrain.data.generator.layers import Motion, Outline, Surface, direction, normal
from flowtrain.data.generator.varied import Scene, VariedPairs
from flowtrain.data.randomness import Stream, log_uniform, random_at

_MOST_OBJECTS = 13
_BARE = 0.22  # the probability that an object has almost no texture
_LEAP = 2  # A fast object moves up to this many times `max_motion`.


@dataclass(frozen=True)
class FarPairs(VariedPairs):
    def _paint(self, index: int) -> Canvas:
        random = random_at(Stream.FAR_SCENE, self.held_out, index)
        scene = _FarScene(random, self)
        has_backdrop = random.random() < 0.07
        if has_backdrop:
            scene.use_backdrop()
            radii = scene.extent * 0.02 * 14 ** random.random(random.integers(4))
        else:
            if random.random() < 0.2:
                scene.add_blank_area()
            if random.random() < (0.4 if scene.is_road else 0.12):
                add_shadow(random, scene.canvas.frames, scene.pace)
            radii = scene.extent * 0.04 * 16 ** random.random(random.integers(3, _MOST_OBJECTS + 1))
        scene.add_objects(radii.tolist())
        if random.random() < 0.2:
            scene.add_near_object()
        frames, flow = scene.canvas.frames, scene.canvas.flow
        if not has_backdrop:
            add_flicker(random, frames)
            add_atmosphere(random, frames)
            change_exposure(random, frames)
        if random.random() < 0.025:
            frames[1], flow[:] = frames[0], 0
        add_sensor_noise(random, frames)
        if not has_backdrop:
            add_bars(random, frames, flow)
        return scene.canvas


class _FarScene(Scene):
    def __init__(self, random: np.random.Generator, pairs: FarPairs) -> None:
        self._last_surface: Surface | None = None
        self._leaping_fraction = random.uniform(0.1, 0.7) if random.random() < 0.6 else 0.0
        self.is_road = random.random() < 0.25
        super().__init__(random, pairs, None)

    def _draw_pace(self) -> float:
        return min(self._pairs.max_motion, log_uniform(self._random, 1, 2.5 * self._pairs.max_motion))

    def _draw_view(self) -> tuple[Camera, tuple[Plane, ...]]:
        """On a road, the near ground stretches, shears and leaves the frame."""
        if not self.is_road:
            return super()._draw_view()
        random, (height, width), most = self._random, self._pairs.size, self._pairs.max_motion
        focus = complex(width * random.normal(0.5, 0.25), height * random.uniform(0.15, 0.65))
        turn = draw_motion(random, focus, self.extent, most * 0.3 * random.random() ** 2)
        forward = random.uniform(0.05, 0.3) * (1 if random.random() < 0.6 else -1)
        sideways = most * 0.4 * random.normal() * (random.random() < 0.4)
        camera = Camera(turn, focus, forward, sideways)
        down = complex(-1j * np.exp(1j * random.normal(0, 0.08)))
        walls = [
            Plane(0, focus, side * random.random() / (width * 0.7))
            for side in (1, -1)
            if random.random() < 0.5
        ]
        far_wall, floor = Plane(0.2 * random.random() ** 2), Plane(0, focus, down / (height - focus.imag))
        return camera, (far_wall, floor, *walls)

    def _background(self) -> Surface:
        """A road is seen at a low angle, which draws its texture out into streaks."""
        random, surface = self._random, super()._background()
        if not self.is_road:
            return surface
        across, turn = log_uniform(random, 0.12, 0.6), direction(random)
        down = min(across * random.uniform(1.5, 7), 1.6)
        surface = surface.with_contrast(log_uniform(random, 0.3, 1))
        return replace(surface, scale=turn * (across + down) / 2, squeeze=turn * (across - down) / 2)

    def use_backdrop(self) -> None:
        """Nothing shows whether a background of one colour moves, so it is taken to stand still."""
        random = self._random
        colour = (
            random.uniform(0, 255, 3)
            if random.random() < 0.5
            else random.choice([0, 255, 255 * random.random()])
        )
        surface = self._surface(0)
        gradient = surface.colours[:, :3] * (random.random() < 0.25)
        colours = np.hstack([gradient, np.broadcast_to(colour, 3)[:, None]]).astype(np.float32)
        surface = replace(surface, colours=colours, scale=surface.scale / 100, squeeze=0)
        self.canvas = Canvas(np.zeros_like(self.canvas.flow), surface)

    def add_blank_area(self) -> None:
        """A clear sky or a deep shadow has no texture either, but it moves with the scene round it."""
        random, surface = self._random, self._surface(0)
        level = random.choice([random.uniform(0, 25), random.uniform(200, 270)])
        colours = surface.colours * np.array([*[0.1 * random.random() ** 2] * 3, 0.05]) + np.array(
            [0, 0, 0, level]
        )
        surface = replace(surface, colours=colours.astype(np.float32))
        self._add_part(surface, self._room, self._place(), self.extent * random.uniform(0.3, 0.8))

    def add_object(self, radius: float) -> None:
        """An object may have further parts, which look different but move with it, or nearly so."""
        random = self._random
        centre = self._place()
        motion = (
            self._leap(centre, radius)
            if random.random() < self._leaping_fraction
            else self._motion(centre, radius)
        )
        self._add_part(self._surface(_BARE), motion, centre, radius)
        for _ in range(random.choice([0, 0, 0, 1, 2]) if radius > 0.12 * self.extent else 0):
            own = motion.own
            if own and random.random() < 0.4:
                own = replace(own, shift=own.shift * (1 + 0.2 * normal(random)))
            place = centre + radius * 0.6 * normal(random)
            self._add_part(
                self._surface(_BARE), replace(motion, own=own), place, radius * random.uniform(0.25, 0.7)
            )

    def add_near_object(self) -> None:
        """It is large, fast and in front of the others, as a passing car is."""
        random, centre = self._random, self._place()
        radius, shift = self.extent * random.uniform(0.12, 0.35), self._place() - centre
        shift *= min(1, self._pairs.max_motion * random.uniform(0.5, _LEAP) / abs(shift))
        motion = SeenMotion(None, (), Motion.strained(random, centre, radius, shift, 0.25 * random.random()))
        self._add_part(self._surface(0), motion, centre, radius)
        for _ in range(random.integers(3)):
            self._add_part(self._surface(0.5), motion, centre + radius * 0.5 * normal(random), radius / 2)

    def _add_part(self, surface: Surface, motion: SeenMotion, centre: complex, radius: float) -> None:
        random = self._random
        shift = complex(motion.at(np.array([centre], np.complex64))[0])
        draw = Outline.draw_branches if random.random() < 0.25 else Outline.draw
        outline = draw(random, centre + shift, radius)
        # An object that moves far may come into other light.
        light = np.exp(random.normal(0, min(0.15, 0.006 * abs(shift))))
        later = replace(surface, colours=surface.colours * np.float32(light))
        self.canvas.add_object(surface, outline, motion, centre, 1.7 * radius, self._blur(shift), later)

    def _place(self) -> complex:
        height, width = self._pairs.size
        return complex(self._random.uniform(0, width), self._random.uniform(0, height))

    def _leap(self, centre: complex, radius: float) -> SeenMotion:
        """A fast motion towards another place in the frame, so that the object mostly stays in view."""
        random, most = self._random, self._pairs.max_motion
        shift = self._place() - centre
        shift *= min(1, log_uniform(random, most / 5, _LEAP * most) / abs(shift))
        strain = min(0.5 * abs(shift) / radius, 0.27) * random.random()
        return SeenMotion(None, (), Motion.strained(random, centre, radius, shift, strain))

    def _surface(self, bare_probability: float) -> Surface:
        """Some surfaces look like the one before, as the leaves of a tree do."""
        random = self._random
        if self._last_surface and random.random() < 0.2:
            return replace(self._last_surface, origin=complex(*random.uniform(0, textures.SIZE, 2)))
        surface = super()._surface(bare_probability)
        enlargement = log_uniform(random, 1, 4) if random.random() < 0.3 else 1
        # Photographs have more contrast at coarse scales than the textures do.
        self._last_surface = surface.enlarged(enlargement).with_contrast(log_uniform(random, 1, 2))
        return self._last_surface
