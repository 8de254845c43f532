"""What a correlation computes, as every backend is told it."""

from typing import NamedTuple

Pair = tuple[int, int]  # (rows, columns)


class Search(NamedTuple):
    """The shifts to try, and whether a cost is the mean or the sum over the channels."""

    radius: Pair = (4, 4)
    dilation: Pair = (1, 1)
    mean: bool = True

    @property
    def sides(self) -> Pair:
        """The numbers of vertical and of horizontal shifts."""
        return 2 * self.radius[0] + 1, 2 * self.radius[1] + 1

    @property
    def shifts(self) -> int:
        return self.sides[0] * self.sides[1]

    def divisor(self, channels: int) -> int:
        return channels if self.mean else 1

    def with_least_dilation(self, height: int, width: int) -> "Search":
        """A dilation counts for nothing on an axis with no shifts. Past the image, it could only overflow."""
        (rows, columns), (down, across) = self.radius, self.dilation
        dilation = min(down, height) if rows else 1, min(across, width) if columns else 1
        return Search(self.radius, dilation, self.mean)


def as_pair(value: int | Pair) -> Pair:
    """TorchScript can load a saved function that tells the two types apart only if it is this simple."""
    if isinstance(value, int):
        return value, value
    return value
