"""What lenses, light and air do to a generated pair. None of it changes the flow."""

import cv2
import numpy as np

from flowtrain.data.generator.textures import Image

_LARGEST_BLUR = 10  # pixels to either side


def blur_kernel(streak: complex, defocus: float) -> Image | None:
    """For a shutter that is open while the layer moves by `streak`. None if it would change nothing."""
    radius = min(int(abs(streak) / 2 + 2 * defocus + 0.7), _LARGEST_BLUR)
    if radius < 1:
        return None
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    path = streak * np.linspace(-0.5, 0.5, len(kernel))
    y, x = (radius + np.rint(part.clip(-radius, radius)).astype(int) for part in (path.imag, path.real))
    np.add.at(kernel, (y, x), 1)
    if defocus:
        kernel[:] = cv2.GaussianBlur(kernel, (0, 0), defocus, borderType=cv2.BORDER_CONSTANT)
    return np.asarray(kernel / kernel.sum())


def blurred(image: Image, kernel: Image | None) -> Image:
    if kernel is None:
        return image
    return np.asarray(cv2.filter2D(image, -1, kernel, borderType=cv2.BORDER_REPLICATE))


def add_atmosphere(random: np.random.Generator, frames: Image) -> None:
    """In place, on (2, H, W, 3): changing light, fog that stays where it is, and grey film."""
    size = frames.shape[2], frames.shape[1]

    def smooth_field(cells: int) -> Image:
        coarse = random.standard_normal((cells, cells), dtype=np.float32)
        return np.asarray(cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC), np.float32)[..., None]

    if random.random() < 0.3:
        frames[1] *= np.exp(random.uniform(0, 0.12) * smooth_field(int(random.integers(2, 9))))
    if random.random() < 0.15:
        density = (random.uniform(0.2, 0.7) + 0.15 * smooth_field(4)).clip(0, 0.9)
        frames += (random.uniform(100, 230) - frames) * density
    if random.random() < 0.1:
        frames[:] = frames.mean(3, keepdims=True)
