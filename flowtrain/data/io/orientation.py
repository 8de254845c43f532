"""How a picture is turned and mirrored between its file and the screen."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowtrain.data.sample import Flow


class Orientation(NamedTuple):
    """The three changes are applied in this order."""

    transposes: bool = False
    flips_x: bool = False
    flips_y: bool = False

    @classmethod
    def of_exif(cls, tag: object) -> "Orientation":
        return cls(tag in (5, 6, 7, 8), tag in (2, 3, 6, 7), tag in (3, 4, 7, 8))

    @classmethod
    def of_display_matrix(cls, stored: bytes) -> "Orientation":
        """A video's display matrix shows the point (x, y) at (ax + cy, bx + dy)."""
        (a, b), (c, d) = np.frombuffer(stored, np.int32).reshape(3, 3)[:2, :2].tolist()
        return cls(False, a < 0, d < 0) if abs(a) >= abs(b) else cls(True, c < 0, b < 0)

    def turn(self, picture: NDArray[Any]) -> NDArray[Any]:
        picture = picture.swapaxes(0, 1) if self.transposes else picture
        return np.ascontiguousarray(picture[:: -1 if self.flips_y else 1, :: -1 if self.flips_x else 1])

    def turn_flow(self, flow: Flow) -> Flow:
        signs = np.array([-1 if self.flips_x else 1, -1 if self.flips_y else 1], np.float32)
        return self.turn(flow[..., ::-1] if self.transposes else flow) * signs
