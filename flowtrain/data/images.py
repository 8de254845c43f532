"""Read frames, with errors that name the file."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowtrain.data.sample import Frame
from flowtrain.errors import FlowtrainError

_PNG_START = b"\x89PNG"
_PNG_END = b"IEND\xaeB`\x82"


def read_bytes(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise FlowtrainError(f"{path}: cannot be read: {error.strerror}") from error
    if not content:
        raise FlowtrainError(f"{path}: the file is empty; expected an image or flow")
    if content.startswith(b"version https://git-lfs"):
        raise FlowtrainError(f"{path}: expected data, found a Git LFS pointer; run `git lfs pull`")
    return content


def decode_image(path: Path) -> NDArray[Any]:
    """(H, W, channels) as stored, in OpenCV's channel order."""
    content = read_bytes(path)
    # Checked here because libpng would print a complaint of its own.
    if content.startswith(_PNG_START) and content.rfind(_PNG_END) < 0:
        raise FlowtrainError(
            f"{path}: truncated: expected a whole PNG, but it stops after {len(content)} bytes"
        )
    log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        image = None
    finally:
        cv2.utils.logging.setLogLevel(log_level)
    if image is None:
        raise FlowtrainError(f"{path}: truncated or damaged: expected a whole PNG, PPM or JPEG image")
    return np.atleast_3d(image)


def read_frame(path: Path) -> Frame:
    """uint8 RGB, from a grey, colour or RGBA picture of 8 or 16 bits."""
    image = decode_image(path)
    if image.dtype == np.uint16:
        image = np.rint(image / 257).astype(np.uint8)
    if image.dtype != np.uint8:
        raise FlowtrainError(f"{path}: expected 8 or 16 bits a channel, found {image.dtype}")
    if image.shape[2] < 3:
        return np.repeat(image[..., :1], 3, axis=2)
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), dtype=np.uint8)


def encode_png(image: NDArray[Any]) -> bytes:
    """`image` is in OpenCV's channel order."""
    return cv2.imencode(".png", image)[1].tobytes()
