"""Find out whether anything watches the computation: a tracer, a tensor subclass or a module's hook.

torch has no public way to ask most of this, so the private names that we need for it are kept together here.
"""

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_traced() -> bool:
    """True under an exporter, torch.func or forward-mode autograd, which all need torch's own operators."""
    if torch.compiler.is_compiling():
        return torch.compiler._is_exporting_flag  # In some releases, is_exporting() is true when compiling.
    return (
        torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def is_ordinary_tensor(tensor: Tensor) -> bool:
    """A kernel may read such a tensor's memory. A subclass, or a mode like a FLOP counter, would miss it."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor(tensor)
    return type(tensor) is Tensor and not is_batched and not torch._C._len_torch_dispatch_stack()


def has_hooks(module: nn.Module) -> bool:
    """Counts hooks on the module or within it, global hooks, and a `forward` that was assigned."""
    if any(getattr(nn.modules.module, f"_global{table}") for table in _HOOK_TABLES):
        return True
    return any(
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or "forward" in vars(layer)
        for layer in module.modules()
    )
