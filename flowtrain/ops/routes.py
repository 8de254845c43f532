"""Where a GPU takes another route to the same result. The meta device goes with it, for traces."""

import torch
from torch import Tensor

from flowtrain.ops.convolution import is_traced


def is_on_accelerator(tensor: Tensor) -> bool:
    return not tensor.is_cpu


def splits_dense_blocks(like: Tensor) -> bool:
    """See split_dense.py. An exporter gets the layers as they are."""
    return is_on_accelerator(like) and not is_traced()


def samples_by_index(image: Tensor, positions: Tensor) -> bool:
    """On a GPU, `grid_sample`'s backward adds atomically, so in an order that changes from run to run."""
    needs_gradient = torch.is_grad_enabled() and (image.requires_grad or positions.requires_grad)
    return needs_gradient and is_on_accelerator(image) and torch.are_deterministic_algorithms_enabled()
