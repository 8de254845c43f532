"""Every choice between two routes to the same result is made here. docs/speed.md explains the routes.

A faster route may skip a module's `forward`, or hand it another memory layout. So it is taken only where
neither a user's code nor a tracer could tell the difference.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from flowtrain.ops import convolution, stencils_cpu, winograd
from flowtrain.ops.compiler import can_build
from flowtrain.ops.precision import is_autocast
from flowtrain.ops.tracing import has_gradient_hooks, has_hooks, is_ordinary_tensor, is_traced, runs_user_code

BAND_BYTES = 112 * 2**20  # In inference, a dense block's features are held in pieces of about this size.
_WINOGRAD_MIN_PIXELS = 512  # In a smaller batch, transforming the weights costs more than it saves.
_WINOGRAD_MIN_CHANNELS = 8

DenseRoute = Literal["plain", "buffer", "bands", "split"]


def is_on_accelerator(tensor: Tensor) -> bool:
    """The meta device counts as one, so that a GPU's routes can be traced without a GPU."""
    return not tensor.is_cpu


def encodes_frames_together(network: nn.Module) -> bool:
    """One batch of both frames trains faster, and a hook sees one call. Two calls need less memory."""
    return network.training or has_hooks(network)


def reuses_pyramids(network: nn.Module) -> bool:
    """Along a video, our own `forward` can take a pyramid for a frame. A user's code expects the frame."""
    return type(network).forward.__module__.startswith("flowtrain.") and not has_hooks(network)


def needs_contiguous_input(module: nn.Module) -> bool:
    """Convolutions are faster in channels_last, but a user's code may `view` what it is given."""
    return runs_user_code(module)


def overwrites_output(module: nn.Module) -> bool:
    """Adding in place saves a map, but the backward pass or a user's code may still need the output."""
    return not torch.is_grad_enabled() and not runs_user_code(module)


def replays_rng(network: nn.Module) -> bool:
    """Recomputing must repeat the random numbers of an added layer such as dropout. Our layers draw none."""
    ours = (nn.Conv2d, nn.ConvTranspose2d, nn.LeakyReLU)
    leaves = [layer for layer in network.modules() if not list(layer.children())]
    return runs_user_code(network) or not all(isinstance(layer, ours) for layer in leaves)


def may_be_replayed(network: nn.Module) -> bool:
    """A CUDA graph would skip the hooks on its layers and on its weights."""
    return not has_hooks(network) and not any(map(has_gradient_hooks, network.parameters()))


def uses_winograd(like: Tensor, weight: Tensor, bias: Tensor | None, dilation: int = 1) -> bool:
    """For a 3x3 convolution that keeps the size. `like` has its input's batch, size, type and device."""
    if torch.compiler.is_compiling() or is_traced() or not is_ordinary_tensor(like) or is_autocast(like):
        return False
    tensors = (like, weight) if bias is None else (like, weight, bias)
    if like.dim() != 4 or not all(one.is_cpu and one.dtype == torch.float32 for one in tensors):
        return False
    if bias is not None and bias.shape != weight.shape[:1]:
        return False  # torch then reports the mistake.
    pixels = like.shape[0] * like.shape[2] * like.shape[3]
    is_large = pixels >= _WINOGRAD_MIN_PIXELS and weight.shape[1] >= _WINOGRAD_MIN_CHANNELS
    half_fills_its_tiles = pixels >= 8 * winograd.tile_count(like, dilation)
    return is_large and half_fills_its_tiles and convolution.winograd_is_enabled()


def uses_stencil_kernels(*maps: Tensor) -> bool:
    """They have no backward pass."""
    if torch.compiler.is_compiling() or is_traced():
        return False
    for one in maps:
        is_plain = one.dtype == torch.float32 and is_ordinary_tensor(one) and one.numel()
        if not is_plain or is_on_accelerator(one) or (one.requires_grad and torch.is_grad_enabled()):
            return False
    return can_build(stencils_cpu.library, "filters")


def dense_route(like: Tensor, *, is_standard_block: bool, has_standard_heads: bool, bands: int) -> DenseRoute:
    """How to run a dense block and the heads that read it. dense.py says which modules are standard."""
    if not is_standard_block or is_traced():
        return "plain"
    if not has_standard_heads:
        return "buffer"
    if bands > 1:
        return "bands"
    return "split" if is_on_accelerator(like) else "buffer"


def band_count(like: Tensor, channels: int, reach: int) -> int:
    """Into how many bands of rows to cut a map of `channels` at the size of `like`.

    Backward and a tracer need the whole map. Each band also computes `reach` rows of its neighbours.
    """
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or is_traced():
        return 1
    whole_bytes = like[:, :1].numel() * channels * like.element_size()
    return max(1, min(math.ceil(whole_bytes / BAND_BYTES), like.shape[2] // (4 * reach)))


def samples_by_index(image: Tensor, positions: Tensor) -> bool:
    """On a GPU, `grid_sample`'s backward adds atomically, so in an order that changes from run to run."""
    needs_gradient = torch.is_grad_enabled() and (image.requires_grad or positions.requires_grad)
    return needs_gradient and is_on_accelerator(image) and torch.are_deterministic_algorithms_enabled()
