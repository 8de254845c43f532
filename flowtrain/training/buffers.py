"""What a forward pass may change besides the gradients, such as BatchNorm's running statistics."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Buffers:
    """The buffers of `modules` that a checkpoint stores. The built-in networks have none."""

    def __init__(self, *modules: nn.Module) -> None:
        self._places = [
            (layer, name)
            for layer in nn.ModuleList(modules).modules()
            for name, buffer in layer.named_buffers(recurse=False)
            # An expanded tensor is a constant, and cannot be written to.
            if name not in layer._non_persistent_buffers_set and 0 not in buffer.stride()
        ]
        self._before: list[Tensor] = []

    def tensors(self) -> list[Tensor]:
        """They are looked up each time, since a layer may assign a new tensor to the name."""
        return [getattr(layer, name).detach() for layer, name in self._places]

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """Enclose a step. If it fails, the checkpoint that follows holds nothing of it."""
        self._before = [tensor.clone() for tensor in self.tensors()]
        try:
            yield
        except Exception:
            for (layer, name), before in zip(self._places, self._before, strict=True):
                setattr(layer, name, before)
            raise

    def undo_if_skipped(self, gradient_norm: Tensor) -> None:
        """The norm is NaN if the step was skipped. Only the device looks at it."""
        if not self._places:
            return
        was_skipped = gradient_norm.isnan()
        for tensor, before in zip(self.tensors(), self._before, strict=True):
            if tensor.shape == before.shape:
                torch.where(was_skipped, before, tensor, out=tensor)
