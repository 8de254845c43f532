"""How a moving camera sees a scene with depth. Nearness is inverse depth, from 0 (far) to 1."""

from dataclasses import dataclass

import numpy as np

from flowtrain.data.generator.layers import Motion, Points, direction

_PROBABILITIES = {"still": 0.1, "turning": 0.3, "driving": 0.35, "sideways": 0.25}
_MOST_FORWARD = 0.35  # the largest step forward, as a fraction of the nearest surface's distance


@dataclass(frozen=True)
class Plane:
    """A flat surface in the scene, whose nearness is a linear function of the position in the frame."""

    nearness: float
    origin: complex = 0
    slope: complex = 0

    def at(self, points: Points) -> np.ndarray:
        return ((points - self.origin) * self.slope).real + self.nearness


@dataclass(frozen=True)
class Camera:
    turn: Motion | None  # the motion from turning, which is the same at any depth
    focus: complex  # where it is heading
    forward: float
    sideways: complex

    @staticmethod
    def draw(random: np.random.Generator, size: tuple[int, int], pace: float) -> "Camera":
        """`pace` is roughly the largest motion that the camera causes, in pixels."""
        height, width = size
        middle, radius = complex(width, height) / 2, (height * width) ** 0.5 / 2
        kind = random.choice(list(_PROBABILITIES), p=list(_PROBABILITIES.values()))
        turning = random.uniform(0.2, 1) if kind == "turning" else 0.5 * random.random() ** 2
        turn = None if kind == "still" else draw_motion(random, middle, radius, pace * turning)
        focus = middle + complex(width * random.normal(0, 0.3), height * random.normal(0, 0.25))
        forward, sideways = 0.0, 0j
        if kind == "driving":
            forward = min(_MOST_FORWARD, pace / (abs(focus - middle) + radius + pace))
            forward *= random.uniform(0.5, 1.2) * (1 if random.random() < 0.75 else -1)
        elif kind == "sideways":
            sideways = pace * direction(random) * random.uniform(0.4, 1)
        return Camera(turn, focus, forward, sideways)

    @property
    def shows_depth(self) -> bool:
        return bool(self.forward or self.sideways)

    def draw_room(self, random: np.random.Generator, size: tuple[int, int]) -> tuple[Plane, ...]:
        """Draw a far wall and, if this camera's motion would show their depth, a floor and side walls."""
        height, width = size
        planes = [Plane(0.3 * random.random() ** 2)]
        for number in range(random.integers(1, 4) if self.shows_depth else 0):
            is_floor = number == 0 and random.random() < 0.6
            towards = complex(-1j * np.exp(1j * random.normal(0, 0.1))) if is_floor else direction(random)
            corners = (0, width, 1j * height, width + 1j * height)
            span = max((height * width) ** 0.5 / 3, *(((one - self.focus) * towards).real for one in corners))
            planes.append(Plane(0, self.focus, towards * random.uniform(0.4, 1) / span))
        return tuple(planes)


@dataclass(frozen=True)
class SeenMotion:
    """The camera's effect on a surface plus the surface's own motion. The nearest plane gives its depth."""

    camera: Camera | None  # None if the surface travels with the camera
    planes: tuple[Plane, ...]
    own: Motion | None = None

    def nearness(self, points: Points) -> np.ndarray:
        return np.minimum(np.max([plane.at(points) for plane in self.planes], axis=0), 1)

    def at(self, points: Points) -> Points:
        motion = np.zeros_like(points) if self.own is None else self.own.at(points)
        if self.camera and self.camera.turn:
            motion += self.camera.turn.at(points)
        if self.camera and self.camera.shows_depth:
            nearness = self.nearness(points)
            closer = self.camera.forward * nearness
            motion += (points - self.camera.focus) * (closer / (1 - closer)) + self.camera.sideways * nearness
        return motion


def draw_motion(random: np.random.Generator, centre: complex, radius: float, speed: float) -> Motion:
    shift = speed * random.random() ** 0.5 * direction(random)
    return Motion.strained(random, centre, radius, shift, min(0.6 * speed / radius, 0.2) * random.random())
