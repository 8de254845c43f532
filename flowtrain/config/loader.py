"""Hydra's config loader, with the order of precedence that the manual promises.

Hydra chooses the files, and applies the single keys last. In between, `_layers` puts the files in an order
that a defaults list cannot give, where the user's own option overrides the recipe that follows it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.default_element import ResultDefault
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from flowtrain.config.arguments import Arguments
from flowtrain.config.hydra_node import as_current, describe_arguments, take_run_dir
from flowtrain.config.layers import Layer, merge, section_of
from flowtrain.config.quoting import is_sweep
from flowtrain.config.schema import Config, fill, is_part, key_types
from flowtrain.config.slips import refuse_missing_keys, refuse_unknown_keys
from flowtrain.config.source import OwnFiles
from flowtrain.errors import FlowtrainError
from flowtrain.paths import resource_dir, user_path
from flowtrain.profiling.provenance import note_configs_read
from flowtrain.targets import TARGET


@dataclass
class Composed:
    config: DictConfig  # with its `hydra` section
    arguments: Arguments


class Loader(ConfigLoaderImpl, Generic[Config]):
    def __init__(self, name: str, schema: type[Config], config_dir: str | None = None) -> None:
        """`name` is that of the primary config, configs/`name`.yaml."""
        version.setbase("1.3")
        setup_globals()
        JobRuntime().set("name", name)
        folder = "" if config_dir is None else user_path(config_dir)
        if folder and not folder.is_dir():
            raise FlowtrainError(f"--config-dir {folder}: no such folder")
        own = f"{schema.__module__}.{schema.__name__}", f"{OwnFiles.scheme()}://{folder}"
        Plugins.instance().register(OwnFiles)
        search_path = create_config_search_path(str(resource_dir("configs")))
        search_path.prepend(*own, anchor=SearchPathQuery(provider="schema"))
        super().__init__(search_path)
        self.name, self.schema, self.source = name, schema, OwnFiles(*own)
        # `train` puts in its own, which knows `resume=` and `checkpoint=`.
        self.compose_job: Callable[[Any, Sequence[str]], Composed] = Loader.compose

    def load(self, arguments: Sequence[str]) -> Config:
        return self.fill(self.compose_job(self, arguments).config)

    def load_configuration(
        self, config_name: str | None, overrides: list[str], run_mode: RunMode, *_: Any, **__: Any
    ) -> DictConfig:
        """What Hydra and its plugins call. Under MULTIRUN it gives the sweep's config, and not a job's."""
        if run_mode == RunMode.MULTIRUN:
            config = self.compose([one for one in overrides if not is_sweep(one)]).config
        else:
            self.fill(config := self.compose_job(self, overrides).config)
        describe_arguments(config, overrides)
        return config

    def compute_defaults_list(self, config_name: str | None, overrides: list[str], run_mode: RunMode) -> Any:
        arguments = self.compose_job(self, overrides).arguments
        return super().compute_defaults_list(config_name, arguments.for_hydra(), run_mode)

    def compose(
        self, typed: Sequence[str], recipe: Layer | None = None, network: Layer | None = None
    ) -> Composed:
        """`recipe` and `network` come from a checkpoint."""
        with explaining_hydra_errors():
            arguments = Arguments(typed, self.source)
        overrides = arguments.for_hydra()
        with explaining_hydra_errors(arguments):
            chosen = super().compute_defaults_list(self.name, overrides, RunMode.RUN)
            layers = self._layers(chosen.defaults, arguments, recipe, network)
            merged = merge(self.schema, layers)
            keys = [
                one
                for one in chosen.config_overrides
                if not one.is_delete() and one.key_or_group not in arguments.added
            ]
            refuse_missing_keys(self.schema, _plain(merged), {one.key_or_group: one.value() for one in keys})
            with _at_the_end_of_the_defaults_list(merged) as appended:
                config = super().load_configuration(self.name, [appended, *overrides], RunMode.RUN)
            with open_dict(config):
                config.pop("for_model", None)
            refuse_unknown_keys(self.schema, _plain(config), arguments.added, layers)
            take_run_dir(config, is_typed="run_dir" in arguments.typed)
        return Composed(config, arguments)

    def fill(self, config: DictConfig) -> Config:
        """A key that was added at the top, as by `+note=text`, is kept under `extra`."""
        with explaining_hydra_errors(), as_current(config):
            values: Any = {key: config[key] for key in config if key != "hydra"}
            for key in (key for key in values if OmegaConf.is_config(values[key])):
                values[key] = OmegaConf.to_container(values[key], resolve=True, throw_on_missing=True)
            if isinstance(values.get("extra"), dict):
                values["extra"] |= {
                    key: values.pop(key) for key in list(values) if key not in key_types(self.schema)
                }
            return fill(self.schema, values)

    def _layers(
        self, defaults: list[ResultDefault], arguments: Arguments, recipe: Layer | None, network: Layer | None
    ) -> list[Layer]:
        """From the lowest to the highest."""
        built_in, experiment, options = [], [], dict[str, Layer]()
        for default, provider, layer in self._files(defaults, arguments):
            group = default.partition("/")[0]
            if provider == "main":
                note_configs_read(partial(list, [resource_dir("configs") / f"{default}.yaml"]))
                built_in.append(layer)
            elif group == "experiment":
                experiment.append(
                    replace(layer, chosen_later=set(arguments.choices)).under_later_choices(is_recipe=True)
                )
            else:  # one layer for a group, since its files may each hold some arguments of one class
                lower = options.get(group, Layer({})).values
                options[group] = replace(layer, values=_plain(OmegaConf.merge(lower, layer.values)))
        asked = {*arguments.choices, *arguments.typed}
        layers = [
            *built_in,
            *(layer for group, layer in options.items() if group not in asked),
            *experiment,
            *([recipe.under_later_choices()] if recipe else []),
            *(layer for group, layer in options.items() if group in asked),
            *(layer.over(options) for layer in arguments.layers),
            *([network] if network else []),
        ]
        for key, value in arguments.typed.items():  # `+loss._target_=...` starts the section afresh too
            group, _, name = key.partition(".")
            if name == TARGET and not key.startswith("~") and not is_part(section_of(layers, group)):
                layers.append(Layer({group: {TARGET: value}}))
        return layers

    def _files(self, defaults: list[ResultDefault], arguments: Arguments) -> Iterator[tuple[str, str, Layer]]:
        """The name, the provider and the values of each file, other than Hydra's own."""
        primary = _load(self.name, self.get_sources()).config
        search_path = deepcopy(self.get_search_path())
        for path in (
            arguments.typed.get("hydra.searchpath") or OmegaConf.select(primary, "hydra.searchpath") or ()
        ):
            search_path.append("hydra.searchpath", path)
        sources = ConfigLoaderImpl(search_path).get_sources()
        for default in defaults:
            if not (name := str(default.config_path)).startswith("hydra/"):
                values = _plain((loaded := _load(name, sources)).config)
                values.pop("defaults", None)
                if default.primary:
                    values.get("hydra", {}).pop("searchpath", None)  # no other file may hold it
                for part in reversed(default.package.split(".") if default.package else []):
                    values = {part: values}
                yield name, loaded.provider, Layer(values, None if loaded.provider == "main" else loaded.path)


def _load(name: str, sources: list[ConfigSource]) -> ConfigResult:
    return next(one for one in sources if one.is_config(name)).load_config(name)


def _plain(config: Any) -> Any:
    return OmegaConf.to_container(config)


@contextmanager
def _at_the_end_of_the_defaults_list(merged: DictConfig) -> Iterator[str]:
    """Give the argument that replaces Hydra's own merge of the files with `merged`."""
    store = ConfigStore.instance()
    store.store("emptied", {key: None for key in merged if key != "hydra"}, "layers", "_global_")
    store.store("merged", merged, "layers", "_global_")
    try:
        yield "+layers=[emptied,merged]"
    finally:
        del store.repo["layers"]


@contextmanager
def explaining_hydra_errors(arguments: Arguments | None = None) -> Iterator[None]:
    """Hydra's and OmegaConf's messages, without their internals."""
    try:
        yield
    except RecursionError as error:
        raise FlowtrainError("a config file includes itself, through its defaults list") from error
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if isinstance(error, MissingConfigException) and error.options:
            group, _, option = str(error.missing_cfg_file).rpartition("/")
            other = "install its plugin" if group.startswith("hydra/") else "give FILE.yaml"
            message = f"{group}={option} is unknown; choose one of {', '.join(error.options)}, or {other}"
            file = arguments and arguments.chosen_in.get(group)
            raise FlowtrainError(f"{file}: {message}" if file else message) from error
        cause = error.__cause__ or error
        key = getattr(cause, "full_key", None)
        lines = str(cause if key or not str(error) else error).partition("Config search path:")[0].split("\n")
        message = f"{key}: {lines[0]:.200}" if key else " ".join(" ".join(lines).split())
        raise FlowtrainError(message) from error
