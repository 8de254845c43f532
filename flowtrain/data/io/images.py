"""Read and write image files. OpenCV decodes them, and Pillow reads their headers and TIFF pages."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from flowtrain.atomic import write_bytes
from flowtrain.data.io.bit_depth import StoredFrame
from flowtrain.data.io.orientation import Orientation
from flowtrain.data.io.reading import MAX_PIXELS, check_pixels, read_bytes, too_large
from flowtrain.data.sample import Frame, Mask
from flowtrain.errors import FlowtrainError, UnsupportedError

_CAMERA_RAW = (".dng", ".cr2", ".nef", ".arw")  # TIFFs whose first picture is a mere preview
# Most of these do not decode. They are listed so that the error names the format, not a missing frame.
_RARE = (".jp2", ".avif", ".gif", ".exr", ".hdr", ".heic", ".heif", ".jxl", ".tga", ".dcm", *_CAMERA_RAW)
FRAME_SUFFIXES = (".png", ".ppm", ".pgm", ".pnm", ".bmp", ".tif", ".tiff", ".webp", ".jpg", ".jpeg", *_RARE)
_KINDS = "a PNG, PPM, JPEG, WebP, TIFF or BMP image"
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# How such a file starts, which gives it away when it has a usual suffix.
_RARE_START = re.compile(rb"....(ftyp|JXL )|\xff\n|v/1\x01|#\?RADIANCE|%PDF", re.DOTALL)
_PNG_START = b"\x89PNG"
_PNG_END = b"IEND\xaeB`\x82"
_PPM_HEADER = re.compile(rb"P[2356]" + rb"(?:\s|#[^\n]*\n)+(\d{1,20})" * 3)  # width, height, white
# Unlike IMREAD_UNCHANGED, these turn a photograph as its EXIF tag says.
_AS_SHOWN = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH


@contextmanager
def opencv_silenced() -> Iterator[None]:
    """Hide OpenCV's own messages, which do not name the file."""
    log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        cv2.utils.logging.setLogLevel(log_level)


def decode_image(path: Path, content: bytearray, flags: int) -> NDArray[Any]:
    """Return (H, W, channels) of the stored type, in OpenCV's channel order."""
    # This is checked here because libpng would print a complaint of its own.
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
        raise _unreadable(path, content)
    if ppm and image.dtype == np.uint16 and int(ppm[3]) < 65535:  # the header says what is white
        image = np.rint(np.minimum(image / int(ppm[3]), 1) * 255).astype(np.uint8)
    return np.atleast_3d(image)


def _claimed_size(path: Path, content: bytearray) -> tuple[int, int]:
    """Read the width and height from the header, since OpenCV cannot tell them without allocating."""
    if content.startswith(_PNG_START) and content[12:16] == b"IHDR":
        return int.from_bytes(content[16:20], "big"), int.from_bytes(content[20:24], "big")
    with _opened(path, content) as image:
        return image.size


@contextmanager
def _opened(path: Path, content: bytearray | None = None) -> Iterator[Image.Image]:
    start = content or read_bytes(path, 64)
    try:
        with Image.open(io.BytesIO(content) if content else path) as image:
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise too_large(path, f"over {MAX_PIXELS:,}") from error
    except FlowtrainError:
        raise
    except Exception as error:  # each format's parser fails in its own way
        raise _unreadable(path, start) from error


def _unreadable(path: Path, start: bytes | bytearray) -> FlowtrainError:
    if start.startswith(_TIFF_STARTS):  # Pillow does not tell the two apart
        return FlowtrainError(f"{path}: truncated, or a TIFF whose channels are not of 8 or 16 bits")
    if path.suffix.lower() in set(FRAME_SUFFIXES) - set(_RARE) and not _RARE_START.match(start):
        return FlowtrainError(f"{path}: truncated or damaged: expected the whole of {_KINDS}")
    return UnsupportedError(f"{path}: is not {_KINDS}; if it is a picture of another kind, convert it to PNG")


def read_stored(path: Path) -> StoredFrame:
    """Read a grey, colour or RGBA image as RGB of its own 8 or 16 bits, turned as its EXIF tag says."""
    content = read_bytes(path)
    if (pixels := _raw_rgb(path, content)) is not None:
        return pixels
    if path.suffix.lower() in _CAMERA_RAW:
        raise _unreadable(path, b"")
    if content.startswith(_TIFF_STARTS):
        if (pages := count_pages(path, content)) > 1:
            raise UnsupportedError(
                f"{path}: holds {pages} frames, not one; `predict` takes such a stack alone"
            )
        return read_page(path, 0, content)
    return _as_rgb(path, decode_image(path, content, _AS_SHOWN), is_bgr=True)


def read_page(path: Path, page: int, content: bytearray | None = None) -> StoredFrame:
    """Read one page with Pillow, since OpenCV multiplies a TIFF's colours by its alpha."""
    with _opened(path, content) as image:
        image.seek(page)
        check_pixels(path, *image.size)
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, [8])
        if len(bits) > 1 and bits[0] > 8:  # Pillow would cut 16-bit colour to 8 bits.
            stored = np.frombuffer(content, np.uint8) if content else np.memmap(path, np.uint8, "r")
            with opencv_silenced():
                _, pages = cv2.imdecodemulti(stored, _AS_SHOWN, None, (page, page + 1))
            return _as_rgb(path, pages[0], is_bgr=True)
        pixels = np.asarray(image if image.mode.startswith(("I", "F")) else image.convert("RGB"))
        return _as_rgb(path, np.atleast_3d(pixels.astype(pixels.dtype.newbyteorder("="))))


def count_pages(path: Path, content: bytearray | None = None) -> int:
    """A thumbnail of another size does not count as a page, and neither does a phone's depth map."""
    with _opened(path, content) as image:
        count, size = 1 if image.format == "MPO" else int(getattr(image, "n_frames", 1)), image.size
        image.seek(min(1, count - 1))
        return count if image.size == size else 1


def read_orientation(path: Path) -> Orientation:
    with _opened(path) as image:
        has_tags = image.format != "PNG" or "exif" in image.info  # Pillow decodes a PNG to look for more.
        return Orientation.of_exif(image.getexif().get(ExifTags.Base.Orientation) if has_tags else None)


def _as_rgb(path: Path, image: NDArray[Any], is_bgr: bool = False) -> StoredFrame:
    if image.dtype not in (np.uint8, np.uint16):
        raise UnsupportedError(f"{path}: expected 8 or 16 bits a channel, found {image.dtype}")
    if image.ndim < 3 or image.shape[2] < 3:
        return np.repeat(np.atleast_3d(image)[..., :1], 3, axis=2)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if is_bgr else image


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
    """The mask is true where the image is not black."""
    return np.asarray(decode_image(path, read_bytes(path), _AS_SHOWN).any(axis=2))


def write_png(path: Path, picture: NDArray[np.uint8]) -> None:
    """It is (H, W, 3) RGB, or (H, W) grey."""
    stored = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR) if picture.ndim == 3 else picture
    write_bytes(path, cv2.imencode(".png", stored)[1].tobytes())
