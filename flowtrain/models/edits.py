"""Has a program hooked into a network's layers, or changed them? The shortcuts must then stand aside."""

from collections.abc import Iterable

from torch import nn


def has_hooks(modules: Iterable[nn.Module]) -> bool:
    """On these, or on any module within them."""
    for module in modules:
        for part in module.modules():
            if (
                part._forward_hooks
                or part._forward_pre_hooks
                or part._backward_hooks
                or part._backward_pre_hooks
            ):
                return True
    return False


def outline(module: nn.Module) -> list[tuple[object, ...]]:
    """Each part's type and geometry, to hold against the same from when it was made."""
    keys = ("kernel_size", "stride", "padding", "dilation", "groups", "padding_mode", "negative_slope")
    return [
        (type(part), getattr(part, "bias", None) is None, *(getattr(part, key, None) for key in keys))
        for part in module.modules()
    ]
