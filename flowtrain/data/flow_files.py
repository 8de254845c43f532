"""Read and write Middlebury `.flo` and KITTI `.png` flow files."""

import os
import struct
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from flowtrain.atomic import write_bytes
from flowtrain.data.images import decode_image, encode_png, read_bytes
from flowtrain.data.sample import Flow, Mask
from flowtrain.errors import FlowtrainError
from flowtrain.paths import user_path

_FLO_HEADER = struct.Struct("<4sii")
_FLO_TAG = b"PIEH"
_FLO_LARGEST_KNOWN = 1e9  # Middlebury marks unknown flow with a larger value
_KITTI_STEPS_PER_PIXEL = 64
_KITTI_ZERO = 2**15


def read_flow(path: str | os.PathLike[str]) -> tuple[Flow, Mask]:
    """Return the flow, (H, W, 2) float32 pixels, and where it is valid. Elsewhere it is zero."""
    path = user_path(path)
    flow, valid = _read_flo(path) if _format(path) == ".flo" else _read_kitti(path)
    if not valid.all():
        flow[~valid] = 0
    return flow, valid


def write_flow(path: str | os.PathLike[str], flow: ArrayLike, valid: ArrayLike | None = None) -> None:
    """Write (H, W, 2) flow in the format that the extension names. Non-finite pixels are not valid."""
    path = user_path(path)
    values = np.asarray(flow, dtype=np.float32)
    if values.ndim != 3 or values.shape[2] != 2 or not values.size:
        raise FlowtrainError(f"{path}: expected flow of shape (H, W, 2), got {values.shape}")
    known = _is_known(values)
    if valid is not None:
        if np.shape(valid) != known.shape:
            raise FlowtrainError(f"{path}: expected a mask of shape {known.shape}, got {np.shape(valid)}")
        known &= np.asarray(valid, dtype=bool)
    write_bytes(
        path, _flo_bytes(values, known) if _format(path) == ".flo" else _kitti_bytes(path, values, known)
    )


def _format(path: Path) -> str:
    if path.suffix.lower() not in (".flo", ".png"):
        raise FlowtrainError(f"{path}: expected a flow file ending in .flo or .png (KITTI)")
    return path.suffix.lower()


def _is_known(flow: Flow) -> Mask:
    small = np.abs(flow) <= _FLO_LARGEST_KNOWN  # false for NaN too
    return small[..., 0] & small[..., 1]


def _read_flo(path: Path) -> tuple[Flow, Mask]:
    content = read_bytes(path)
    if not content.startswith(_FLO_TAG):
        raise FlowtrainError(
            f"{path}: not a .flo file: expected it to start with PIEH, found {content[:4]!r}"
        )
    if len(content) < _FLO_HEADER.size:
        raise FlowtrainError(f"{path}: truncated: expected a 12-byte header, found {len(content)} bytes")
    _, width, height = _FLO_HEADER.unpack_from(content)
    if width < 1 or height < 1:
        raise FlowtrainError(f"{path}: damaged header: expected a positive size, found {width}x{height}")
    expected = _FLO_HEADER.size + 8 * width * height
    if len(content) != expected:
        fault = "truncated" if len(content) < expected else "damaged"
        raise FlowtrainError(
            f"{path}: {fault}: expected {expected} bytes for {width}x{height} flow, found {len(content)}"
        )
    flow = np.frombuffer(content, "<f4", offset=_FLO_HEADER.size).reshape(height, width, 2).astype(np.float32)
    return flow, _is_known(flow)


def _flo_bytes(flow: Flow, valid: Mask) -> bytes:
    marked = np.where(valid[..., None], flow, 10 * _FLO_LARGEST_KNOWN).astype("<f4")
    return _FLO_HEADER.pack(_FLO_TAG, flow.shape[1], flow.shape[0]) + marked.tobytes()


def _read_kitti(path: Path) -> tuple[Flow, Mask]:
    image = decode_image(path)
    if image.dtype != np.uint16 or image.shape[2] != 3:
        raise FlowtrainError(
            f"{path}: expected KITTI flow, a 16-bit PNG with 3 channels; "
            f"found {8 * image.itemsize}-bit with {image.shape[2]}"
        )
    # OpenCV's channel order is valid, v, u.
    flow = (image[..., :0:-1].astype(np.float32) - _KITTI_ZERO) / _KITTI_STEPS_PER_PIXEL
    return np.ascontiguousarray(flow, dtype=np.float32), image[..., 0] > 0


def _kitti_bytes(path: Path, flow: Flow, valid: Mask) -> bytes:
    steps = np.rint(np.where(valid[..., None], flow, 0) * _KITTI_STEPS_PER_PIXEL) + _KITTI_ZERO
    if steps.min() < 0 or steps.max() >= 2**16:
        raise FlowtrainError(
            f"{path}: KITTI's format holds flow under 512 px, but this reaches "
            f"{np.abs(flow[valid]).max():.0f}; write .flo instead, or clip it"
        )
    return encode_png(np.dstack([valid, steps[..., 1], steps[..., 0]]).astype(np.uint16))
