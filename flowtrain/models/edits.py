"""Has a program hooked into a network's layers, or changed them? The shortcuts must then stand aside."""

from collections.abc import Iterable

from torch import nn

_KINDS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def has_hooks(modules: Iterable[nn.Module]) -> bool:
    """On these, on any module within them, or on all modules. A replaced `forward` counts as one."""
    if any(getattr(nn.modules.module, f"_global{kind}") for kind in _KINDS):
        return True
    return any(
        part._forward_hooks
        or part._forward_pre_hooks
        or part._backward_hooks
        or part._backward_pre_hooks
        or "forward" in vars(part)
        for module in modules
        for part in module.modules()
    )


def outline(module: nn.Module) -> list[tuple[object, ...]]:
    """Each part's type and geometry, to hold against the same from when it was made."""
    keys = ("kernel_size", "stride", "padding", "dilation", "groups", "padding_mode", "negative_slope")
    return [
        (type(part), getattr(part, "bias", None) is None, *(getattr(part, key, None) for key in keys))
        for part in module.modules()
    ]
