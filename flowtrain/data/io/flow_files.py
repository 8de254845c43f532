"""Read and write flow files, in the format that their extension names."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from flowtrain.atomic import replacing
from flowtrain.data.io.flow_formats import FORMATS, UNKNOWN_FROM, FlowFormat
from flowtrain.data.sample import Flow, Mask
from flowtrain.errors import FlowtrainError, UnsupportedError
from flowtrain.paths import user_path

FLOW_SUFFIXES = tuple(FORMATS)
# Flow comes in these formats too. Such a file is reported as unsupported, rather than as missing.
UNREAD_FLOW_SUFFIXES = (".exr", ".mat", ".h5", ".hdf5", ".pt", ".pth", ".pkl", ".tif", ".tiff")


def read_flow(path: str | os.PathLike[str]) -> tuple[Flow, Mask]:
    """Return the flow, (H, W, 2) float32 pixels, and where it is valid. Elsewhere it is zero."""
    path = user_path(path)
    return with_mask(format_of(path).read(path))


def with_mask(flow: Flow) -> tuple[Flow, Mask]:
    """Set the unknown vectors of a reader's result to zero, in place, and return it with its mask."""
    valid = is_known(flow)
    if not valid.all():
        np.copyto(flow, 0, where=~valid[..., None])
    return flow, valid


def write_flow(path: str | os.PathLike[str], flow: ArrayLike, valid: ArrayLike | None = None) -> None:
    """Write (H, W, 2) flow in the format that the extension names. Non-finite pixels are not valid."""
    path = user_path(path)
    values = np.asarray(flow, dtype=np.float32)
    if values.ndim != 3 or values.shape[2] != 2 or not values.size:
        raise FlowtrainError(f"{path}: expected flow of shape (H, W, 2), got {values.shape}")
    known = is_known(values)
    if valid is not None:
        if np.shape(valid) != known.shape:
            raise FlowtrainError(f"{path}: expected a mask of shape {known.shape}, got {np.shape(valid)}")
        known &= np.asarray(valid, dtype=bool)
    chunks = format_of(path).encode(path, values, known)
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.writelines(chunks)


def format_of(path: Path) -> FlowFormat:
    if path.suffix.lower() not in FORMATS:
        raise UnsupportedError(
            f"{path}: expected a flow file ending in .pfm, .flo5, .npy, .npz, .flo or .png (KITTI)"
        )
    return FORMATS[path.suffix.lower()]


def is_known(flow: Flow) -> Mask:
    if flow.min() > -UNKNOWN_FROM and flow.max() < UNKNOWN_FROM:  # This usual case is quicker to test.
        return np.ones(flow.shape[:-1], bool)
    small = np.abs(flow) < UNKNOWN_FROM  # false for NaN too
    return small[..., 0] & small[..., 1]
