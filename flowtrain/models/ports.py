"""Weights of the public PWC-Net ports, under the names and conventions of our PWCNet."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowtrain.errors import FlowtrainError
from flowtrain.models.checkpoint_files import check_fit
from flowtrain.models.pwcnet import LEVELS, PWCNet

_FIRST_LAYER = "pyramid.0.0.0.weight"
_ORDINALS = ("One", "Two", "Thr", "Fou", "Fiv", "Six")


def _nvlabs_layer(part: str, place: list[str]) -> str:
    if part == "pyramid":
        level = int(place[0]) + 1
        order = ("aa", "a", "b") if level == 6 else ("a", "aa", "b")
        return f"conv{level}{order[int(place[1])]}.0"
    if part == "context":
        return "dc_conv7" if place[0] == "1" else f"dc_conv{int(place[1]) + 1}.0"
    level = LEVELS[int(place[0])]
    if place[1] == "dense":
        return f"conv{level}_{place[3]}.0"
    return {"head": "predict_flow", "up_flow": "deconv", "up_features": "upfeat"}[place[1]] + str(level)


def _sniklaus_layer(part: str, place: list[str]) -> str:
    if part == "pyramid":
        return f"moduleExtractor.module{_ORDINALS[int(place[0])]}.{2 * int(place[1])}"
    if part == "context":
        return f"moduleRefiner.moduleMain.{12 if place[0] == '1' else 2 * int(place[1])}"
    level = LEVELS[int(place[0])]
    if place[1].startswith("up_"):  # This port keeps an upsampler with the level that it feeds.
        return f"module{_ORDINALS[level - 2]}.moduleUp{'flow' if place[1] == 'up_flow' else 'feat'}"
    layer = _ORDINALS[int(place[3]) if place[1] == "dense" else 5]
    return f"module{_ORDINALS[level - 1]}.module{layer}.0"


@dataclass(frozen=True)
class _Port:
    name: str
    layer: Callable[[str, list[str]], str]  # gives the port's name for one of our layers
    context_prefix: str
    warp_tolerance: float

    def key(self, ours: str) -> str:
        part, *place, kind = ours.split(".")
        return f"{self.layer(part, place)}.{kind}"


_NVLABS = _Port("the NVlabs or ptlflow PWC-Net", _nvlabs_layer, "dc_conv", 1e-4)
_SNIKLAUS = _Port("sniklaus's PWC-Net", _sniklaus_layer, "moduleRefiner", 1e-3)


def import_port(path: Path, checkpoint: Any, backend: str) -> PWCNet:
    """Builds a PWCNet from a port's checkpoint. `path` is used only to name the file in errors."""
    stored = _weights_in(checkpoint)
    with torch.device("meta"):
        our_keys = list(PWCNet().state_dict())
    matches = {port: sum(port.key(key) in stored for key in our_keys) for port in (_NVLABS, _SNIKLAUS)}
    port = max(matches, key=matches.__getitem__)
    if not matches[port] and any(key.startswith(("pyramid.0.0.0.", "encoder.0.0.")) for key in stored):
        raise FlowtrainError(
            f"{path}: holds a bare state_dict, without the settings that rebuild its network, such as "
            "normalize_features; give the run's checkpoint, or make the network and call load_state_dict"
        )
    if not matches[port]:
        found = ", ".join(list(stored)[:4]) or "none"
        raise FlowtrainError(
            f"{path}: not a flowtrain checkpoint, nor a PWC-Net of NVlabs, sniklaus or ptlflow; "
            f"its keys do not fit: {found}"
        )
    has_context = any(key.startswith(port.context_prefix) for key in stored)
    model = PWCNet(backend=backend, context=has_context, warp_tolerance=port.warp_tolerance)
    ours = model.state_dict()
    used = {key: value for key, value in stored.items() if not key.startswith("deconv2.")}  # unused
    check_fit(path, port.name, {port.key(key): value for key, value in ours.items()}, used)
    weights: dict[str, Tensor] = {key: used[port.key(key)] for key in ours}
    # The ports read BGR. With the first layer's inputs reversed, RGB gives the same.
    weights[_FIRST_LAYER] = weights[_FIRST_LAYER].flip(1)
    model.load_state_dict(weights)
    return model


def _weights_in(checkpoint: Any) -> dict[str, Any]:
    """The state dict, with training scripts' wrappers removed and sniklaus's two spellings made one."""
    if not isinstance(checkpoint, dict):
        return {}
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(checkpoint.get(wrapper), dict):
            return _weights_in(checkpoint[wrapper])
    weights = {}
    for key, value in checkpoint.items():
        bare = re.sub(r"^((module|model|net|_orig_mod)\.)+", "", str(key))
        weights[re.sub(r"\bnet(?=[A-Z])", "module", bare)] = value
    return weights
