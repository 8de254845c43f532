"""Times and sizes, as people read them."""


def duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.2f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 180 else f"{seconds:.1f} s"


def time_unit(seconds: float) -> tuple[str, float]:
    """The unit for times of about this size, and its length in seconds."""
    units = ((7200, "h", 3600.0), (180, "min", 60.0), (2, "s", 1.0))
    return next(((name, length) for least, name, length in units if seconds >= least), ("ms", 0.001))


def size(count: float) -> str:
    """A number of bytes, such as "3.2 MiB"."""
    for name, unit in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(count) >= unit:
            return f"{count / unit:.2f} {name}" if name == "GiB" else f"{count / unit:.1f} {name}"
    return f"{count:.0f} B"


def pairs(count: int) -> str:
    return "1 pair" if count == 1 else f"{count} pairs"
