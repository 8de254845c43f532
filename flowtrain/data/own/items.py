"""Convert an item of the user's data set into a Sample. What could be read in two ways is refused."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from flowtrain.data.io.bit_depth import in_eight_bits
from flowtrain.data.io.flow_files import with_mask
from flowtrain.data.sample import Mask, Sample
from flowtrain.errors import FlowtrainError

Array = NDArray[Any]
_ROUNDING = 1e-3  # by which a float frame may leave its range
_RANGES = "return uint8, or floats from 0 to 1 that are not normalized"


class Item(NamedTuple):
    """The user's values, with the channels last."""

    first: Array
    second: Array
    flow: Array
    valid: Array | None

    @classmethod
    def of(cls, item: object, needs_flow: bool = True) -> "Item":
        if not isinstance(item, tuple | list) or len(item) not in (3, 4):
            found = f"{len(item)} values" if isinstance(item, tuple | list) else f"a {type(item).__name__}"
            raise FlowtrainError(
                f"expected (first, second, flow) or (first, second, flow, valid), not {found}"
            )
        first, second, flow, valid = (*item, None)[:4]
        if flow is None and needs_flow:
            raise FlowtrainError(
                "its flow is None, but evaluate needs ground truth, and so does train without loss=unlabelled"
            )
        first = _channels_last("the first frame", first, (3, 1))
        if flow is None:
            flow, valid = np.full((*first.shape[:2], 2), np.nan, np.float32), None
        return cls(
            first,
            _channels_last("the second frame", second, (3, 1)),
            _channels_last("the flow", flow, (2,)),
            None if valid is None else _channels_last("valid", valid, (1,))[..., 0],
        )

    @property
    def exceeds_one(self) -> bool:
        return any(frame.dtype.kind == "f" and frame.max() > 1 + _ROUNDING for frame in self[:2])

    def sample(self, name: str, float_white: int) -> Sample:
        """`float_white`, 1 or 255, is the top of the range of this data set's float frames."""
        size = self.first.shape[:2]
        for what, array in (
            ("the second frame", self.second),
            ("the flow", self.flow),
            ("valid", self.valid),
        ):
            if array is not None and array.shape[:2] != size:
                sizes = "{}x{}, and the first frame is {}x{}".format(*array.shape[:2], *size)
                raise FlowtrainError(f"{what} is {sizes} (height x width)")
        if self.flow.dtype.kind not in "fi":
            raise FlowtrainError(f"the flow is {self.flow.dtype}; expected floats, in pixels")
        first = _as_integers("the first frame", self.first, float_white)
        second = _as_integers("the second frame", self.second, float_white)
        frames = (np.array(np.broadcast_to(one, (*size, 3)), order="C") for one in (first, second))
        first, second = in_eight_bits(list(frames))
        with np.errstate(over="ignore"):
            flow = np.array(self.flow, np.float32, order="C")  # a copy, since the user may keep the array
        if self.valid is not None:
            flow[~_as_mask(self.valid)] = np.nan
        return Sample(name, first, second, *with_mask(flow))


def _channels_last(what: str, value: object, counts: tuple[int, ...]) -> Array:
    """`counts` are the numbers of channels that it may have."""
    array = _as_array(what, value, is_colour=3 in counts)
    if array.ndim == 2 and 1 in counts and array.size:
        return array[..., None]
    if array.ndim != 3 or not array.size or (array.shape[0] in counts) == (array.shape[2] in counts):
        expected = "(H, W)" if counts == (1,) else f"({counts[0]}, H, W) or (H, W, {counts[0]})"
        raise FlowtrainError(f"{what} has the shape {array.shape}; expected {expected}")
    return array.transpose(1, 2, 0) if array.shape[0] in counts else array


def _as_array(what: str, value: object, is_colour: bool) -> Array:
    if isinstance(value, Image.Image):
        is_deep = value.mode.startswith(("I", "F"))  # converting these would cut them off at 255
        try:
            return np.asarray(value.convert("RGB") if is_colour and not is_deep else value)
        except (OSError, ValueError) as error:  # PIL reads a file only when its pixels are asked for
            raise FlowtrainError(
                f"{what} cannot be read: {getattr(value, 'filename', '')}: {error}"
            ) from error
    if isinstance(value, torch.Tensor):
        return (value.float() if value.is_floating_point() else value).numpy(force=True)
    if isinstance(value, np.ndarray) and value.dtype.kind in "buif":
        return np.asarray(value)
    raise FlowtrainError(f"{what} is a {type(value).__name__}; expected a PIL image, a tensor or an array")


def _as_integers(what: str, frame: Array, float_white: int) -> Array:
    if frame.dtype.kind == "u" and frame.itemsize <= 2:
        return frame.astype(f"u{frame.itemsize}", copy=False)
    if frame.dtype.kind == "b":
        raise FlowtrainError(f"{what} is bool; {_RANGES}")
    low, high = float(frame.min()), float(frame.max())
    if frame.dtype.kind == "f" and float_white == 1:
        if low >= -_ROUNDING and high <= 1 + _ROUNDING:
            return np.rint(frame.clip(0, 1).astype(np.float32) * 255).astype(np.uint8)
    elif low >= 0 and high <= 255 and np.array_equal(whole := frame.astype(np.uint8), frame):
        return whole
    raise FlowtrainError(
        f"{what} is {frame.dtype} from {low:.4g} to {high:.4g}, so it is unclear what is black and what is "
        f"white; {_RANGES}"
    )


def _as_mask(valid: Array) -> Mask:
    if valid.dtype.kind != "b" and not ((valid == 0) | (valid == 1) | (valid == 255)).all():
        raise FlowtrainError("valid holds other values than 0 and 1; return a bool mask")
    return valid.astype(bool)
