"""Train PWC-Net for optical flow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flowtrain.errors import FlowtrainError
from flowtrain.version import __version__

if TYPE_CHECKING:
    from flowtrain.data.footage.dataset import Footage
    from flowtrain.data.io.flow_files import read_flow, write_flow
    from flowtrain.data.own.built_in import FlowPairs
    from flowtrain.evaluation.pictures import flow_to_colour
    from flowtrain.hooks.base import Hook
    from flowtrain.models.far.network import PWCNetFar
    from flowtrain.models.loading import load_model
    from flowtrain.models.pwcnet import PWCNet
    from flowtrain.models.recurrent import PWCNetRecurrent
    from flowtrain.models.saving import save_model
    from flowtrain.models.small import PWCNetSmall
    from flowtrain.ops.correlation import Correlation, correlation
    from flowtrain.ops.warp import warp
    from flowtrain.training.losses import MultiscaleLoss
    from flowtrain.training.optim.schedules import Schedule
    from flowtrain.training.optim.soap import Soap
    from flowtrain.training.unlabelled.loss import UnlabelledLoss

__all__ = [
    "Correlation",
    "FlowPairs",
    "FlowtrainError",
    "Footage",
    "Hook",
    "MultiscaleLoss",
    "PWCNet",
    "PWCNetFar",
    "PWCNetRecurrent",
    "PWCNetSmall",
    "Schedule",
    "Soap",
    "UnlabelledLoss",
    "__version__",
    "correlation",
    "flow_to_colour",
    "load_model",
    "read_flow",
    "save_model",
    "warp",
    "write_flow",
]

# Imported on first use: torch takes seconds, which `--help` and `read_flow` should not pay.
_MODULES = {
    "Correlation": "ops.correlation",
    "FlowPairs": "data.own.built_in",
    "Footage": "data.footage.dataset",
    "Hook": "hooks.base",
    "MultiscaleLoss": "training.losses",
    "PWCNet": "models.pwcnet",
    "PWCNetFar": "models.far.network",
    "PWCNetRecurrent": "models.recurrent",
    "PWCNetSmall": "models.small",
    "Schedule": "training.optim.schedules",
    "Soap": "training.optim.soap",
    "UnlabelledLoss": "training.unlabelled.loss",
    "correlation": "ops.correlation",
    "flow_to_colour": "evaluation.pictures",
    "load_model": "models.loading",
    "read_flow": "data.io.flow_files",
    "save_model": "models.saving",
    "warp": "ops.warp",
    "write_flow": "data.io.flow_files",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'flowtrain' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"flowtrain.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
