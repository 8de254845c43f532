"""Open a checkpoint without running any of its code, and check that its weights fit a network."""

import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.nn.parameter import is_lazy

from flowtrain.errors import FlowtrainError, UnsupportedError, refuse_lfs_pointer

_SAFETENSORS = re.compile(rb'.{4}\0{4}\{\s*"', re.DOTALL)  # the length of a JSON header, and its start


class _Ignored:
    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


# Training scripts store their options and scores beside the weights. Harmless stand-ins take these
# names' places, so nothing is imported or called, and the packages need not be installed.
_OPTIONS = (
    "argparse.Namespace",
    "jsonargparse._namespace.Namespace",
    "pytorch_lightning.utilities.parsing.AttributeDict",
    "lightning.pytorch.utilities.parsing.AttributeDict",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
)
_VALUES = (
    "pathlib.PosixPath",
    "pathlib._local.PosixPath",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint",
)


def read_checkpoint(path: Path) -> Any:
    """Reads torch's zip format, torch's older format, or safetensors."""
    stand_ins: list[Callable[..., Any] | tuple[Callable[..., Any], str]] = [
        *((OrderedDict, name) for name in _OPTIONS),
        *((_Ignored, name) for name in _VALUES),
    ]
    try:
        file = path.open("rb")
    except OSError as error:
        raise FlowtrainError(f"{path}: cannot read a checkpoint: {error.strerror}") from error
    with file, warnings.catch_warnings(), torch.serialization.safe_globals(stand_ins):
        warnings.simplefilter("ignore")  # torch warns of odd pickle protocols in files that we refuse anyway.
        refuse_lfs_pointer(path, start := file.peek(256), "a checkpoint")
        try:
            if _SAFETENSORS.match(start):
                return safetensors.torch.load(file.read())
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file can fail anywhere in the unpickler
            if "TorchScript" in str(error):
                raise UnsupportedError(
                    f"{path}: is TorchScript; save the network's state_dict instead"
                ) from error
            if wanted := re.search(r"GLOBAL (\S+)", str(error)):
                raise FlowtrainError(
                    f"{path}: not a checkpoint of plain data: opening it would run {wanted[1]}. "
                    "If you trust it, load it yourself and save its state_dict alone"
                ) from error
            raise _unreadable(path, start) from error


def _unreadable(path: Path, start: bytes) -> FlowtrainError:
    expected = "expected a file of torch.save, or safetensors"
    is_named_so = path.suffix.lower() in (".pt", ".pth", ".ckpt", ".safetensors")
    # Other tools' files, such as .npz, are zip archives too, but whole ones.
    if is_named_so or (start.startswith((b"PK", b"\x80")) and not zipfile.is_zipfile(path)):
        return FlowtrainError(f"{path}: truncated, damaged or not a checkpoint; {expected}")
    return UnsupportedError(f"{path}: not a checkpoint of a kind that flowtrain reads; {expected}")


def check_fit(path: Path, network: str, expected: Mapping[str, Any], found: Mapping[str, Any]) -> None:
    def size(value: Any) -> str:
        return "x".join(map(str, value.shape)) if isinstance(value, torch.Tensor) else type(value).__name__

    faults = {
        "of another shape": [
            f"{key} ({size(found[key])}, not {size(value)})"
            for key, value in expected.items()
            if key in found and not is_lazy(value) and size(found[key]) != size(value)
        ],
        "missing": [key for key in expected if key not in found],
        "unknown": [str(key) for key in found if key not in expected],
    }
    if count := sum(map(len, faults.values())):
        lists = "; ".join(
            f"{fault}: {', '.join(keys[:4])}" + (f" and {len(keys) - 4} more" if len(keys) > 4 else "")
            for fault, keys in faults.items()
            if keys
        )
        raise FlowtrainError(f"{path}: {count} weights do not fit {network}; {lists}")
