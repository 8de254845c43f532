"""Read frames and masks, with errors that name the file."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flowtrain.data.reading import MAX_PIXELS, check_pixels, read_bytes, read_writable, too_large
from flowtrain.data.sample import Frame, Mask
from flowtrain.errors import FlowtrainError

FRAME_SUFFIXES = (".png", ".ppm", ".pgm", ".pnm", ".bmp", ".tif", ".tiff", ".webp", ".jpg", ".jpeg")
_PNG_START = b"\x89PNG"
_PNG_END = b"IEND\xaeB`\x82"
_PPM_HEADER = re.compile(rb"P[2356]" + rb"(?:\s|#[^\n]*\n)+(\d{1,20})" * 3)  # width, height, white
# Unlike IMREAD_UNCHANGED, these turn a photograph as its EXIF tag says.
_AS_SHOWN = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH


@contextmanager
def opencv_silenced() -> Iterator[None]:
    """Its complaints name no file, and ours follow."""
    log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        cv2.utils.logging.setLogLevel(log_level)


def decode_image(path: Path, flags: int = cv2.IMREAD_UNCHANGED) -> NDArray[Any]:
    """(H, W, channels) of the stored type, in OpenCV's channel order."""
    return _decode(path, read_bytes(path), flags)


def _decode(path: Path, content: bytes, flags: int) -> NDArray[Any]:
    # Checked here because libpng would print a complaint of its own.
    if content.startswith(_PNG_START) and content.rfind(_PNG_END) < 0:
        raise FlowtrainError(
            f"{path}: truncated: expected a whole PNG, but it stops after {len(content)} bytes"
        )
    ppm = _PPM_HEADER.match(content)
    check_pixels(path, *((int(ppm[1]), int(ppm[2])) if ppm else _claimed_size(path, content)))
    try:
        with opencv_silenced():
            image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise _damaged(path)
    if ppm and image.dtype == np.uint16:  # a camera's 10 or 12 bits, which OpenCV leaves dark
        image = np.rint(np.minimum(image / int(ppm[3]), 1) * 65535).astype(np.uint16)
    return np.atleast_3d(image)


def _claimed_size(path: Path, content: bytes) -> tuple[int, int]:
    """OpenCV cannot tell a size without allocating it."""
    if content.startswith(_PNG_START) and content[12:16] == b"IHDR":
        return int.from_bytes(content[16:20], "big"), int.from_bytes(content[20:24], "big")
    try:
        with Image.open(io.BytesIO(content)) as image:
            return image.size
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise too_large(path, f"over {MAX_PIXELS:,}") from error
    except Exception as error:  # each format's parser fails in its own way
        raise _damaged(path) from error


def _damaged(path: Path) -> FlowtrainError:
    return FlowtrainError(
        f"{path}: truncated or damaged: expected a whole PNG, PPM, JPEG, WebP, TIFF or BMP image"
    )


def read_frame(path: Path) -> Frame:
    """uint8 RGB, from a grey, colour or RGBA picture of 8 or 16 bits."""
    content = read_writable(path)
    if (pixels := _raw_rgb(path, content)) is not None:
        return pixels
    image = _decode(path, bytes(content), _AS_SHOWN)
    if image.dtype == np.uint16:
        image = np.rint(image / 257).astype(np.uint8)
    if image.dtype != np.uint8:
        raise FlowtrainError(f"{path}: expected 8 or 16 bits a channel, found {image.dtype}")
    if image.shape[2] < 3:
        return np.repeat(image[..., :1], 3, axis=2)
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), dtype=np.uint8)


def _raw_rgb(path: Path, content: bytearray) -> Frame | None:
    """A whole 8-bit binary PPM, as FlyingChairs has, needs no decoder."""
    ppm = _PPM_HEADER.match(content)
    if not ppm or not content.startswith(b"P6") or ppm[3] != b"255":
        return None
    width, height, start = int(ppm[1]), int(ppm[2]), ppm.end() + 1
    if len(content) != start + 3 * width * height:
        return None
    check_pixels(path, width, height)
    return np.frombuffer(content, np.uint8, offset=start).reshape(height, width, 3)


def read_mask(path: Path) -> Mask:
    """True where the picture is not black."""
    return np.asarray(decode_image(path, _AS_SHOWN).any(axis=2))


def encode_png(image: NDArray[Any]) -> bytes:
    """`image` is in OpenCV's channel order."""
    return cv2.imencode(".png", image)[1].tobytes()
