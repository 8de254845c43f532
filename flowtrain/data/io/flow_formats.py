"""A reader and an encoder for each flow format. Flow is (H, W, 2) float32, in pixels.

A reader leaves unknown flow as the format marks it: not finite, or at least UNKNOWN_FROM.
An encoder returns the file's bytes, and takes the path only to name it in errors.
"""

import io
import math
import re
import struct
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flowtrain.data.io.images import decode_image
from flowtrain.data.io.reading import (
    MAX_BYTES,
    MAX_PIXELS,
    check_pixels,
    naming_read_errors,
    read_bytes,
    too_large,
)
from flowtrain.data.sample import Flow, Mask
from flowtrain.errors import ConventionError, FlowtrainError, NotFlowError, UnsupportedError

UNKNOWN_FROM = 1e9  # Middlebury marks unknown flow with larger values, and some tools write exactly this.
KITTI_LARGEST = 512 - 1 / 64
_FLO_HEADER = struct.Struct("<4sii")
_FLO_TAG = b"PIEH"
_PFM_HEADER = re.compile(rb"PF\s+(?:#[^\n]*\n\s*)*(\d{1,20})\s+(\d{1,20})\s+([-+]?)[\d.][-+\d.eE]* *\r?\n")
_KITTI_STEPS_PER_PIXEL = 64
_KITTI_ZERO = 2**15

Chunks = list[bytes | memoryview]  # A file's bytes come in pieces, since joining them would copy the flow.


def _read_flo(path: Path) -> Flow:
    content = read_bytes(path)
    if not content.startswith(_FLO_TAG):
        raise FlowtrainError(
            f"{path}: not a .flo file: expected it to start with PIEH, found {bytes(content[:4])!r}"
        )
    if len(content) < _FLO_HEADER.size:
        raise FlowtrainError(f"{path}: truncated: expected a 12-byte header, found {len(content)} bytes")
    _, width, height = _FLO_HEADER.unpack_from(content)
    return _floats(path, content, _FLO_HEADER.size, "<f4", (height, width, 2)).astype(np.float32, copy=False)


def _flo_bytes(path: Path, flow: Flow, valid: Mask) -> Chunks:
    header = _FLO_HEADER.pack(_FLO_TAG, flow.shape[1], flow.shape[0])
    return [header, _mark_unknown(flow, valid, 10 * UNKNOWN_FROM).data]


def _read_pfm(path: Path) -> Flow:
    content = read_bytes(path)
    if content.startswith(b"Pf"):
        raise FlowtrainError(f"{path}: expected flow in three channels, found one, as in a disparity map")
    if not (header := _PFM_HEADER.match(content)):
        raise FlowtrainError(f"{path}: truncated or not a PFM file: expected PF, a size and a scale")
    dtype = "<f4" if header[3] == b"-" else ">f4"
    rows = _floats(path, content, header.end(), dtype, (int(header[2]), int(header[1]), 3))
    return rows[::-1, :, :2].astype(np.float32, order="C")


def _pfm_bytes(path: Path, flow: Flow, valid: Mask) -> Chunks:
    rows = np.pad(_mark_unknown(flow, valid), [(0, 0), (0, 0), (0, 1)])[::-1]
    return [f"PF\n{flow.shape[1]} {flow.shape[0]}\n-1.0\n".encode(), rows.tobytes()]


def read_kitti(path: Path, is_bgr: bool = False) -> Flow:
    image = decode_image(path, read_bytes(path), cv2.IMREAD_UNCHANGED)
    if image.dtype != np.uint16 or image.shape[2] != 3:
        raise FlowtrainError(
            f"{path}: expected KITTI flow, a 16-bit PNG with 3 channels; "
            f"found {8 * image.itemsize}-bit with {image.shape[2]}"
        )
    image = image[..., ::-1] if is_bgr else image
    # OpenCV's channel order is valid, v, u. A u of 0 or 1 everywhere would be -512 px.
    if image[..., 2].max() <= 1 < image[..., 0].max():
        raise ConventionError(
            f"{path}: red and blue seem to be swapped, since the mask is where u should be. "
            f"Read it with data=folder and data.flow_order={'uv' if is_bgr else 'bgr'}"
        )
    flow = (image[..., :0:-1].astype(np.float32, order="C") - _KITTI_ZERO) / _KITTI_STEPS_PER_PIXEL
    return _mark_unknown(flow, image[..., 0] > 0, 10 * UNKNOWN_FROM)


def looks_like_kitti(path: Path) -> bool:
    """Whether a PNG is 16-bit RGB and, unlike a photograph, has a mask in its first or last channel."""
    with naming_read_errors(path), path.open("rb") as file:
        if file.read(26)[24:] != b"\x10\x02":  # the header's bit depth and colour type
            return False
    image = decode_image(path, read_bytes(path), cv2.IMREAD_UNCHANGED)
    return any(((one == 0) | (one == one.max())).all() for one in (image[..., 0], image[..., 2]))


def _kitti_bytes(path: Path, flow: Flow, valid: Mask) -> Chunks:
    steps = np.rint(_mark_unknown(flow, valid, 0) * _KITTI_STEPS_PER_PIXEL) + _KITTI_ZERO
    if steps.min() < 0 or steps.max() >= 2**16:
        raise FlowtrainError(
            f"{path}: KITTI's format holds flow under 512 px, but this reaches "
            f"{np.abs(flow[valid]).max():.0f}; write .flo instead, or clip it"
        )
    image = np.dstack([valid, steps[..., 1], steps[..., 0]]).astype(np.uint16)
    return [cv2.imencode(".png", image)[1].tobytes()]


def _read_flo5(path: Path) -> Flow:
    import h5py  # slow to import, and only Spring needs it

    try:
        with h5py.File(io.BytesIO(read_bytes(path)), "r") as file:
            stored = file.get("flow")
            if not isinstance(stored, h5py.Dataset):
                raise FlowtrainError(f"{path}: expected an HDF5 array named flow, found {list(file)[:4]}")
            _check_array(path, stored.shape, stored.dtype)
            return _as_flow(stored[()])
    except FlowtrainError:
        raise
    except Exception as error:  # h5py maps HDF5's faults to many types
        raise FlowtrainError(f"{path}: truncated or damaged: expected a whole HDF5 file") from error


def _flo5_bytes(path: Path, flow: Flow, valid: Mask) -> Chunks:
    import h5py

    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.create_dataset("flow", data=_mark_unknown(flow, valid), compression="gzip", compression_opts=1)
    return [buffer.getvalue()]


def _read_npz(path: Path) -> Flow:
    """Read the only array, or the one named flow. An array named valid is its mask."""
    try:
        with zipfile.ZipFile(io.BytesIO(read_bytes(path))) as archive:
            members = {one.filename.removesuffix(".npy"): one for one in archive.infolist()}
            if len(members) != 1 and "flow" not in members:
                raise UnsupportedError(
                    f"{path}: expected one array, or one named flow; found {list(members)[:4]}"
                )
            if any(one.file_size > MAX_BYTES for one in members.values()):
                raise too_large(path, f"over {MAX_PIXELS:,}")
            flow = _parse_npy(path, archive.read(members.get("flow") or next(iter(members.values()))))
            if len(members) == 1 or "valid" not in members:
                return flow
            valid = np.load(io.BytesIO(archive.read(members["valid"]))).squeeze()
    except FlowtrainError:
        raise
    except Exception as error:  # zipfile and zlib raise many types
        raise FlowtrainError(f"{path}: truncated or not a .npz file: expected a whole zip archive") from error
    if valid.size != flow.size // 2:
        raise FlowtrainError(f"{path}: valid is {valid.shape}, expected {flow.shape[:2]} like the flow")
    return _mark_unknown(flow, valid.reshape(flow.shape[:2]) != 0)


def _npz_bytes(path: Path, flow: Flow, valid: Mask) -> Chunks:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, flow=_mark_unknown(flow, valid))
    return [buffer.getvalue()]


def _parse_npy(path: Path, content: bytes | bytearray) -> Flow:
    """This avoids np.load, which allocates whatever the header claims before it reads."""
    file, npy = io.BytesIO(content), np.lib.format
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
    except Exception as error:  # The header is a Python literal, and its parser raises many types.
        raise FlowtrainError(f"{path}: truncated or not a .npy file: expected NumPy's header") from error
    _check_array(path, shape, dtype)
    _check_length(path, len(content), file.tell() + dtype.itemsize * math.prod(shape), f"an array of {shape}")
    values = np.frombuffer(content, dtype, offset=file.tell())
    return _as_flow(values.reshape(shape, order="F" if is_fortran else "C"))


def _npy_bytes(path: Path, flow: Flow, valid: Mask) -> Chunks:
    buffer = io.BytesIO()
    np.save(buffer, _mark_unknown(flow, valid))
    return [buffer.getvalue()]


def _floats(path: Path, content: bytearray, start: int, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return the 4-byte floats from `start` on, which must fill the rest of the file exactly."""
    height, width = shape[:2]
    if min(shape) > 0:
        _check_length(path, len(content), start + 4 * math.prod(shape), f"{width}x{height} flow")
    check_pixels(path, width, height)
    return np.frombuffer(content, dtype, offset=start).reshape(shape)


def _check_length(path: Path, found: int, expected: int, what: str) -> None:
    if found != expected:
        fault = "truncated" if found < expected else "damaged"
        raise FlowtrainError(f"{path}: {fault}: expected {expected} bytes for {what}, found {found}")


def _check_array(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    sides = shape[1:] if len(shape) == 4 and shape[0] == 1 else shape
    if len(sides) != 3 or 2 not in (sides[0], sides[2]) or dtype.kind not in "fi":
        raise NotFlowError(
            f"{path}: expected signed numbers of shape (H, W, 2) or (2, H, W), found {dtype} {shape}"
        )
    height, width = sides[:2] if sides[2] == 2 else sides[1:]
    check_pixels(path, width, height)


def _as_flow(array: NDArray[Any]) -> Flow:
    """Make (H, W, 2) float32 of (H, W, 2) or (2, H, W), either of which may be a batch of one."""
    array = array[0] if array.ndim == 4 else array
    with np.errstate(over="ignore", invalid="ignore"):
        return (array if array.shape[2] == 2 else array.transpose(1, 2, 0)).astype(np.float32, order="C")


def _mark_unknown(flow: NDArray[Any], valid: Mask, mark: float = math.nan) -> Flow:
    marked = flow if valid.all() else np.where(valid[..., None], flow, np.float32(mark))
    return marked.astype("<f4", order="C", copy=False)


class FlowFormat(NamedTuple):
    read: Callable[[Path], Flow]
    encode: Callable[[Path, Flow, Mask], Chunks]
    marks_with_nan: bool = True  # NaN is this format's own mark of unknown flow.


# If two files differ only in their suffix, the one listed first is read: a .png may be only a picture.
FORMATS = {
    ".flo": FlowFormat(_read_flo, _flo_bytes, marks_with_nan=False),
    ".pfm": FlowFormat(_read_pfm, _pfm_bytes),
    ".flo5": FlowFormat(_read_flo5, _flo5_bytes),
    ".npy": FlowFormat(lambda path: _parse_npy(path, read_bytes(path)), _npy_bytes),
    ".npz": FlowFormat(_read_npz, _npz_bytes),
    ".png": FlowFormat(read_kitti, _kitti_bytes, marks_with_nan=False),
}
