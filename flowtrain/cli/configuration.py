"""From the command line to a typed config, through Hydra."""

import argparse
import copy
import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flowtrain.cli.config_files import SUFFIXES
from flowtrain.cli.inheritance import is_same_data, model_overrides, recipe_overrides
from flowtrain.cli.layers import Layers
from flowtrain.cli.overrides import schema_keys, section_class
from flowtrain.errors import FlowtrainError, require
from flowtrain.models.loading import MODEL_CONFIGS, load_model, stored_config
from flowtrain.paths import resource_dir, user_path
from flowtrain.profiling.provenance import note_configs_read

Config = TypeVar("Config")


def parse_config(
    command: str,
    schema: type[Config],
    arguments: Sequence[str],
    about: str,
    composer: Callable[[str, type[Config], Sequence[str], str | None], Config] | None = None,
) -> Config:
    """Exits after --help and --show-config."""
    groups = "".join(f"\n  {name}={'|'.join(options)}" for name, options in _groups(schema).items())
    parser = argparse.ArgumentParser(
        prog=f"flowtrain {command}",
        description=about,
        epilog=f"config groups:{groups}" if groups else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="a config key or group, or config=FILE.yaml"
    )
    parser.add_argument("--show-config", action="store_true", help="print every key with its value, and exit")
    parser.add_argument("--config-dir", metavar="DIR", help="your own options, as DIR/GROUP/NAME.yaml")
    options = parser.parse_intermixed_args(arguments)
    config = (composer or compose_config)(command, schema, options.overrides, options.config_dir)
    if options.show_config:
        print(yaml.safe_dump(dataclasses.asdict(cast(Any, config)), sort_keys=False), end="")
        parser.exit()
    return config


def compose_config(
    name: str, schema: type[Config], arguments: Sequence[str], config_dir: str | None = None
) -> Config:
    """configs/`name`.yaml with the overrides applied, checked against `schema`."""
    keys = _registered(name, cast(Any, schema))
    layers = Layers(keys, _groups(schema), _own_options(config_dir))
    overrides = layers.merge(arguments)
    if "model.name" in keys and (given := layers.override_of("checkpoint")):
        checkpoint = _composed(name, (given,)).checkpoint
        if checkpoint is not None:
            return cast(Config, _compose_from_weights(name, schema, checkpoint, arguments, layers))
    return cast(Config, _compose(name, schema, overrides, layers))


def _compose_from_weights(
    name: str, schema: type, checkpoint: str, typed: Sequence[str], layers: Layers
) -> Any:
    """With no experiment named, the weights' own recipe goes on, unless the data is other data."""
    names_recipe = layers.override_of("experiment")
    names_data = any(map(layers.override_of, ("data", "data.name", "data.sets")))
    arguments = [*model_overrides(load_model(checkpoint).config, checkpoint, typed), *typed]
    if names_recipe:
        return _compose(name, schema, layers.merge(arguments), layers)
    stored = stored_config(checkpoint)
    if names_data or not stored:
        config = _compose(name, schema, layers.merge(["experiment=finetune", *arguments]), layers)
        if not is_same_data(stored, config.data):
            return config
    inherited = recipe_overrides(stored, layers.keys)
    return _compose(name, schema, layers.merge(["experiment=none", *arguments], inherited), layers)


def _compose(name: str, schema: type, overrides: list[str], layers: Layers) -> Any:
    try:
        composed = _composed(name, tuple(overrides))
        note_configs_read(partial(_files_of, name, overrides))
        for key in layers.keys:
            _check_numbers(key, OmegaConf.select(composed, key))
        values = vars(OmegaConf.to_object(composed))
        for section, part in layers.parts.items():
            values[section] = OmegaConf.to_container(OmegaConf.create(part, parent=composed), resolve=True)
        return schema(**values)
    except (HydraException, OmegaConfBaseException) as error:
        raise FlowtrainError(_explain(error)) from error


@cache
def _registered(name: str, schema: type) -> dict[str, Any]:
    """Gives Hydra the schemas, and returns their keys' types."""
    store, keys = ConfigStore.instance(), schema_keys(schema)
    hints = get_type_hints(schema)
    fields = [
        (one.name, section_class(hints[one.name]) or hints[one.name], copy.copy(one))
        for one in dataclasses.fields(schema)
    ]
    store.store(f"{name}_schema", dataclasses.make_dataclass(schema.__name__, fields))
    for model in MODEL_CONFIGS if "model.name" in keys else ():
        store.store(f"{model.name}_schema", model, group="model")
        keys |= schema_keys(model, "model.")
    return keys


@lru_cache(maxsize=256)  # it is slow, and reads only the built-in files: the user's own come as overrides
def _composed(name: str, overrides: tuple[str, ...]) -> Any:
    with initialize_config_dir(str(resource_dir("configs")), version_base="1.3"):
        return compose(name, list(overrides))


def _files_of(name: str, overrides: list[str]) -> list[Path]:
    with initialize_config_dir(str(resource_dir("configs")), version_base="1.3"):
        listed = GlobalHydra.instance().config_loader().compute_defaults_list(name, overrides, RunMode.RUN)
    return [resource_dir("configs") / f"{one.config_path}.yaml" for one in listed.defaults]


def _own_options(config_dir: str | None) -> dict[str, Path]:
    if config_dir is None:
        return {}
    folder = user_path(config_dir)
    if not folder.is_dir():
        raise FlowtrainError(f"--config-dir {folder}: no such folder")
    return {f"{p.parent.name}={p.stem}": p for p in folder.glob("*/*") if p.suffix.lower() in SUFFIXES}


def _groups(schema: type) -> dict[str, list[str]]:
    sections = {key.partition(".")[0] for key in schema_keys(schema)}
    if "train" in sections:
        sections.add("experiment")
    folders = (resource_dir("configs") / section for section in sorted(sections))
    return {f.name: sorted(path.stem for path in f.glob("*.yaml")) for f in folders if f.is_dir()}


def _check_numbers(key: str, value: Any) -> None:
    """The schema lets infinity, NaN and nested lists through."""
    for item in value if OmegaConf.is_list(value) else [value]:
        require(not OmegaConf.is_config(item), key, "a flat list of numbers", value)
        require(not isinstance(item, float) or math.isfinite(item), key, "finite", value)


def _explain(error: Exception) -> str:
    """Hydra's and OmegaConf's messages, without their internals."""
    if isinstance(error, OverrideParseException):
        return f"{error.override}: cannot be parsed; write a list as [1,2]"
    summary = str(error).partition("\n")[0]
    if summary.startswith("Ambiguous value"):
        return f"{summary}: give one value, or write a list as [1,2]"
    cause = error.__cause__ or error.__context__ or error
    detail = str(cause).partition("\n")[0]
    key = getattr(cause, "full_key", None) or getattr(error, "full_key", None)
    if summary.startswith("Error merging override "):
        key = summary.split(" ", 3)[-1].strip("'.")
    return f"{key}: {detail}" if key else summary
