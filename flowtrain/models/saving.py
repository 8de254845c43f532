"""Write a network's weights to share, with what rebuilds the network and nothing about where it was made."""

import inspect
import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor, nn

from flowtrain.atomic import write_bytes
from flowtrain.errors import FlowtrainError, PartError
from flowtrain.models.base import FlowNetwork, ModelConfig, device_of
from flowtrain.models.building import as_part, build_model, config_of, is_built_in, name_of, settings_of
from flowtrain.models.calling import Predictor
from flowtrain.models.checkpoint_files import check_fit
from flowtrain.models.export import moving_texture
from flowtrain.models.loading import model_entries
from flowtrain.paths import user_path
from flowtrain.targets import TARGET, Part

_REMEDY = "Give its constructor's arguments, as in save_model(model, path, arguments={'width': 32})"


def save_model(
    model: nn.Module, path: str | os.PathLike[str], *, arguments: Mapping[str, Any] | None = None
) -> None:
    """Writes a file that `load_model` and `checkpoint=` take. It has no optimizer state and no local path.

    A network that flowtrain has loaded knows its constructor's arguments. For any other they are read from
    its attributes of the same names. `arguments` overrides both. The network is built again as a check.
    """
    path, model = user_path(path), model._modules.get("_orig_mod") or model  # of torch.compile
    config = config_of(model) or _config_from_attributes(model, path)
    if arguments or isinstance(config, dict):
        config = _shareable(as_part(config) | dict(arguments or {}), path)
    _check_rebuilt(model, config, path)
    entries = model_entries(model, config)
    for name, value in entries["model"].items():
        entries["model"][name] = value.cpu().contiguous() if isinstance(value, Tensor) else value
    buffer = io.BytesIO()  # given a path, torch would store the file's name
    torch.save(entries, buffer)
    if objects := torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(buffer.getvalue())):
        raise FlowtrainError(f"{path}: not written, since the state_dict holds a Python object: {objects[0]}")
    write_bytes(path, buffer.getvalue())


def _config_from_attributes(model: nn.Module, path: Path) -> Part:
    kind, name = type(model), name_of(model)
    if kind.__module__ == "__main__" or "<locals>" in name:
        raise FlowtrainError(
            f"{path}: not written, since nobody could import {name}; "
            "define the class at the top level of a module other than the script that is running"
        )
    known = settings_of(model.config) if isinstance(model, FlowNetwork) else {}
    wanted = inspect.signature(kind).parameters
    if not any(one.kind is one.VAR_KEYWORD for one in wanted.values()):
        known = {key: value for key, value in known.items() if key in wanted}
    attributes = {key: value for key, value in vars(model).items() if key in wanted}
    if isinstance(model, FlowNetwork):  # `config` is in `known`, and whoever loads it chooses the backend
        attributes = {key: value for key, value in attributes.items() if key not in ("config", "backend")}
    return {TARGET: name, **known, **attributes}


def _shareable(part: Part, path: Path) -> Part:
    """A copy that holds only plain values."""
    plain = {}
    for key, value in part.items():
        try:
            plain[key] = yaml.safe_load(yaml.safe_dump(value, sort_keys=False))
        except yaml.YAMLError:
            fault = f"is a {type(value).__name__}, and not made of numbers, texts, lists and dicts"
            raise FlowtrainError(
                f"{path}: not written, since the argument {key} {fault}. {_REMEDY}"
            ) from None
        if key != TARGET and (local := next(filter(_is_local_path, _texts(plain[key])), None)):
            raise FlowtrainError(
                f"{path}: not written, since the argument {key} holds the local path {local}. "
                f"Give another value, as in save_model(model, path, arguments={{{key!r}: None}})"
            )
    return plain


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)


def _is_local_path(text: str) -> bool:
    """A bare word may be an option that happens to be a folder's name too, such as "small"."""
    exists = os.path.exists if "/" in text else os.path.isfile
    return text.startswith(("/", "~", "./", "../", "file:")) or exists(text)


def _check_rebuilt(model: nn.Module, config: ModelConfig | Part, path: Path) -> None:
    try:
        with torch.random.fork_rng(devices=[]):
            rebuilt = build_model(config)
        check_fit(path, "it", rebuilt.state_dict(), model.state_dict())
        rebuilt.load_state_dict(model.state_dict())
        if str(rebuilt) != str(model):
            raise FlowtrainError("its layers are not the same")
        expected = None if is_built_in(model) else _trial_flow(model)
        if expected is not None:
            flow = _trial_flow(rebuilt.to(device_of(model)))
            if flow is None or (flow - expected).abs().max() > 1e-3 * expected.abs().max():
                raise FlowtrainError("its flow is not the same")
    except FlowtrainError as error:
        part = dict(as_part(config))
        call = f"{part.pop(TARGET)}({', '.join(f'{key}={value!r}' for key, value in part.items())})"
        raise FlowtrainError(
            f"{path}: not written, since {call} does not rebuild this network: "
            f"{str(error).removeprefix(f'{path}: ')}\n{_REMEDY}. "
            "If you changed the network after it was made, make that change in a subclass's constructor"
        ) from error


def _trial_flow(model: nn.Module) -> Tensor | None:
    """None if the network does not take such frames."""
    device = device_of(model)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        try:
            return Predictor(model).of_batches(*(frame.to(device) for frame in moving_texture((128, 128))))
        except PartError:
            return None
