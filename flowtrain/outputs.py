"""The one rule for which existing files a command may replace. Commands ask before they do any work.

A report replaces only an earlier report of its own kind, which is told by its content. Files that carry no
such mark, such as flow or ONNX, are replaced only with overwrite=true. An input is never replaced.
"""

import json
import os
from collections.abc import Callable, Collection
from pathlib import Path

from flowtrain.atomic import check_writable, naming_write_errors
from flowtrain.errors import FlowtrainError

Recogniser = Callable[[bytes], bool]
_LARGEST_REPORT_BYTES = 2**28


def claim_report(path: Path, key: str, is_earlier_report: Recogniser) -> None:
    """`key` is what the user typed before the path, such as "output=" or "--json "."""
    with naming_write_errors(path):
        if os.path.lexists(path):
            if path.is_dir():
                raise FlowtrainError(f"{key}{path}: cannot be written: it is a folder")
            is_readable = path.is_file() and path.stat().st_size <= _LARGEST_REPORT_BYTES
            # An empty file, such as mktemp's, holds nothing to lose.
            if not is_readable or ((content := path.read_bytes()) and not is_earlier_report(content)):
                raise FlowtrainError(
                    f"{key}{path}: exists and is not an earlier result of this command; choose another file"
                )
    check_writable(path)


def claim_file(path: Path, overwrite: bool, inputs: Collection[Path] = ()) -> None:
    """`inputs` are resolved paths."""
    if not os.path.lexists(path):
        return
    if path.resolve() in inputs:
        raise FlowtrainError(f"{path}: is an input, and is never replaced; choose another output=")
    if not overwrite:
        raise FlowtrainError(f"{path}: exists; choose another output=, or set overwrite=true")


def json_with(*keys: tuple[str, ...]) -> Recogniser:
    """Recognises JSON of ours: it has a format version, and all the keys of one of these groups."""

    def recognise(content: bytes) -> bool:
        try:
            stored = json.loads(content)
        except (ValueError, RecursionError):
            return False
        return isinstance(stored, dict) and any(stored.keys() >= {"format_version", *one} for one in keys)

    return recognise
