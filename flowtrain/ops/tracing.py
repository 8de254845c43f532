"""Find out whether anything watches the computation: a tracer, a tensor subclass or a module's hook.

torch has no public way to ask most of this, so the private names that we need for it are kept together here.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

_GLOBAL_HOOK_TABLES = [
    f"_global_{kind}_hooks" for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


def is_traced() -> bool:
    """True under an exporter, torch.func or forward-mode autograd, which all need torch's own operators."""
    if torch.compiler.is_compiling():
        return torch.compiler._is_exporting_flag  # In some releases, is_exporting() is true when compiling.
    return (
        torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def hide_from_compiler(function: Callable[..., object]) -> None:
    """As `torch.compiler.disable`, which would add over a second to the import and a wrapper to each call."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP  # the function itself, and all that it calls
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def is_ordinary_tensor(tensor: Tensor) -> bool:
    """A kernel may read such a tensor's memory. A subclass, or a mode like a FLOP counter, would miss it."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor(tensor)
    return type(tensor) is Tensor and not is_batched and not torch._C._len_torch_dispatch_stack()


def has_hooks(module: nn.Module) -> bool:
    """Counts hooks on the module or within it, global hooks, and a `forward` that was assigned."""
    return _has_global_hooks() or _any_layer(module, _is_hooked)


def has_gradient_hooks(weight: Tensor) -> bool:
    return bool(weight._backward_hooks or weight._post_accumulate_grad_hooks)


def has_foreign_layers(module: nn.Module) -> bool:
    """Whether its class, or that of a layer within it, is neither torch's nor ours."""
    return _any_layer(module, _is_foreign)


def runs_user_code(module: nn.Module) -> bool:
    """Whether it has a hook, or a layer whose class is neither torch's nor ours."""
    return _has_global_hooks() or _any_layer(module, lambda layer: _is_hooked(layer) or _is_foreign(layer))


def _any_layer(module: nn.Module, test: Callable[[nn.Module], bool]) -> bool:
    """This runs many times a step, and `module.modules()` would take several times as long."""
    if test(module):
        return True
    for child in module._modules.values():  # noqa: SIM110
        if child is not None and _any_layer(child, test):
            return True
    return False


def _has_global_hooks() -> bool:
    return any(getattr(nn.modules.module, table) for table in _GLOBAL_HOOK_TABLES)


def _is_hooked(layer: nn.Module) -> bool:
    forward_hooks = layer._forward_hooks or layer._forward_pre_hooks
    return bool(
        forward_hooks or layer._backward_hooks or layer._backward_pre_hooks or "forward" in vars(layer)
    )


def _is_foreign(layer: nn.Module) -> bool:
    return not type(layer).__module__.startswith(("torch.", "flowtrain."))
