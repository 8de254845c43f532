"""Read the kernels' source text, and name torch's types as that source does."""

import re
from pathlib import Path

import torch

ELEMENT_TYPES = {
    torch.float32: "float32",
    torch.float64: "float64",
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
}
_LOCAL_INCLUDE = re.compile(r'^#include "([^"]+)".*$', re.MULTILINE)


def whole_text(source: Path) -> str:
    """`source` with our own headers pasted in, so that a cache or a hash sees an edit to any of them."""
    text = source.read_text(encoding="utf-8")
    return _LOCAL_INCLUDE.sub(lambda include: whole_text(source.parent / include[1]), text)
