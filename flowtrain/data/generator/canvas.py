"""Paint a scene's layers, back to front, into two frames and their flow.

A layer is a function of position. The second frame shows it at each pixel p, and the first frame shows it at
p + motion(p). So the flow is exact for any motion, and nothing has to be inverted.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from flowtrain.data.generator.camera import SeenMotion
from flowtrain.data.generator.effects import blurred
from flowtrain.data.generator.layers import Motion, Outline, Points, Surface, pixel_points
from flowtrain.data.generator.textures import Image
from flowtrain.data.sample import Sample


class Canvas:
    """It starts as the background. Each `blur` is a kernel for one layer, or None for a sharp one."""

    def __init__(self, flow: Points, background: Surface, blur: Image | None = None) -> None:
        self.flow, self._pixels = flow, pixel_points(*flow.shape)  # (H, W)
        places = self._pixels + flow, self._pixels
        self.frames = np.stack([blurred(background.at(points), blur) for points in places])  # (2, H, W, 3)

    def add_object(
        self,
        surface: Surface,
        outline: Outline,
        motion: Motion | SeenMotion,
        start: complex,
        reach: float,
        blur: Image | None = None,
        later_surface: Surface | None = None,
    ) -> None:
        """In the first frame, the object lies within `reach` pixels of `start`."""

        def paint(frame: Image, points: Points, surface: Surface) -> NDArray[np.bool_]:
            """Return the pixels that the object mostly covers."""
            if not points.size:
                return np.zeros(points.shape, bool)
            opacity = outline.opacity(points)
            seen = blurred(opacity, blur)
            frame[:] = cv2.blendLinear(blurred(surface.at(points), blur), frame, seen, 1 - seen)
            return opacity > 0.5

        margin = 0 if blur is None else len(blur) // 2
        window = _window_round(outline.centre, outline.radius + margin)
        paint(self.frames[1][window], self._pixels[window], later_surface or surface)
        window = _window_round(start, reach + margin)
        flow = motion.at(self._pixels[window])
        is_covered = paint(self.frames[0][window], self._pixels[window] + flow, surface)
        np.copyto(self.flow[window], flow, where=is_covered)

    def sample(self, index: int) -> Sample:
        first, second = np.rint(self.frames.clip(0, 255)).astype(np.uint8)
        flow = self.flow.view(np.float32).reshape(*self.flow.shape, 2)
        return Sample(f"{index:06d}", first, second, flow, np.ones(self.flow.shape, bool))


def _window_round(centre: complex, radius: float) -> tuple[slice, slice]:
    def span(middle: float) -> slice:
        return slice(max(0, round(middle - (radius + 1))), max(0, round(middle + (radius + 1))))

    return span(centre.imag), span(centre.real)
