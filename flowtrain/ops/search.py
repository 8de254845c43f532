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


def as_pair(value: int | Pair) -> Pair:
    return (value[0], value[1]) if isinstance(value, tuple | list) else (value, value)
