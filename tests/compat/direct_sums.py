"""Each layer's definition, written out as sums. Nothing here shares code with flowtrain."""

import math

import torch


def pair(value):
    return value if isinstance(value, tuple) else (value, value)


def read(image, rows, columns):
    """(B, C, rows, columns), with zero outside the image."""
    y, x = torch.tensor(rows)[:, None], torch.tensor(columns)
    height, width = image.shape[2:]
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return image[:, :, y.clamp(0, height - 1), x.clamp(0, width - 1)] * inside


def sums(first, second, places, shifts, taps):
    """(B, dy, dx, y, x). `places`, `shifts` and `taps` each hold the rows' numbers and then the columns'."""

    def positions(axis, moves):
        return [move + place + tap for move in moves for place in places[axis] for tap in taps[axis]]

    def windows(image, moves):
        sizes = [len(numbers[axis]) for axis in (0, 1) for numbers in (moves, places, taps)]
        return read(image, positions(0, moves[0]), positions(1, moves[1])).view(*image.shape[:2], *sizes)

    # The axes are B, C, then shift, place and tap for the rows, and the same for the columns.
    return (windows(first, ([0], [0])) * windows(second, shifts)).sum((1, 4, 7)).transpose(2, 3)


def native(first, second, radius=4, dilation=1, stride=1, reduction="mean"):
    places = [range(0, size, step) for size, step in zip(first.shape[2:], pair(stride), strict=True)]
    shifts = [range(-r * d, r * d + 1, d) for r, d in zip(pair(radius), pair(dilation), strict=True)]
    total = sums(first, second, places, shifts, ([0], [0])).flatten(1, 2)
    return total / first.shape[1] if reduction == "mean" else total


def sniklaus(first, second, intStride=None):
    return native(first, second) if intStride is None else native(first, second, 3, intStride, intStride)


def nvidia(first, second, pad_size, kernel_size, max_displacement, stride1, stride2):
    half = (kernel_size - 1) // 2
    border = max_displacement + half
    counts = [math.ceil((size + 2 * pad_size - 2 * border) / stride1) for size in first.shape[2:]]
    centres = [[border + n * stride1 - pad_size for n in range(count)] for count in counts]
    shifts = [shift for shift in range(-max_displacement, max_displacement + 1) if shift % stride2 == 0]
    total = sums(first, second, centres, [shifts] * 2, [range(-half, half + 1)] * 2)
    return total.flatten(1, 2) / (kernel_size**2 * first.shape[1])


def sampler(first, second, kernel_size, patch_size, stride, padding, dilation, dilation_patch):
    places, shifts, taps = [], [], []
    options = map(pair, (kernel_size, patch_size, stride, padding, dilation, dilation_patch))
    for size, kernel, patch, step, pad, tap_step, shift_step in zip(first.shape[2:], *options, strict=True):
        taps.append([n * tap_step for n in range(kernel)])
        places.append(range(-pad, size + pad - taps[-1][-1], step))
        shifts.append([(n - (patch - 1) // 2) * shift_step for n in range(patch)])
    return sums(first, second, places, shifts, taps)


def mmcv(first, second, max_displacement, **options):
    patch_size = tuple(2 * reach + 1 for reach in pair(max_displacement))
    return sampler(first, second, patch_size=patch_size, **options)
