"""Hydra's config loader, with the order of precedence that the manual promises.

Hydra chooses the files, loads them and applies the single keys. Only the step between is ours, since no
defaults list can put the user's own option above the recipe that follows it, or empty a section for a class.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.default_element import ResultDefault
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from flowtrain.config.arguments import Arguments
from flowtrain.config.hydra_node import as_current, describe_arguments, take_run_dir
from flowtrain.config.layers import Layer, merge_into, section_of
from flowtrain.config.mistakes import explaining_hydra_errors, refuse_missing_keys, refuse_unknown_keys
from flowtrain.config.quoting import is_sweep
from flowtrain.config.schema import Config, fill, is_part, key_types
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
        if isinstance(folder, Path) and not folder.is_dir():
            raise FlowtrainError(f"--config-dir {folder}: no such folder")
        own = f"{schema.__module__}.{schema.__name__}", f"{OwnFiles.scheme()}://{folder}"
        Plugins.instance().register(OwnFiles)
        search_path = create_config_search_path(str(resource_dir("configs")))
        search_path.prepend(*own, anchor=SearchPathQuery(provider="schema"))
        super().__init__(search_path)
        self.name, self.schema, self.source = name, schema, OwnFiles(*own)
        # `train` puts in its own, which knows `resume=` and `checkpoint=`.
        self.compose_job: Callable[[Any, Sequence[str]], Composed] = Loader.compose
        self.only_prints = False  # then nothing is built, so code that a stored config names needs no trust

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
        self._composing = arguments, recipe, network
        with explaining_hydra_errors(arguments.chosen_in):
            config = super().load_configuration(self.name, arguments.for_hydra(), RunMode.RUN)
            refuse_unknown_keys(self.schema, _plain(config), arguments.added, self._layers)
            take_run_dir(config, is_typed="run_dir" in arguments.typed)
        return Composed(config, arguments)

    def fill(self, config: DictConfig) -> Config:
        """A key that was added at the top, as by `+note=text`, is kept under `extra`."""
        with explaining_hydra_errors(), as_current(config):
            values: Any = {key: config[key] for key in config if key != "hydra"}
            for key in (key for key in values if OmegaConf.is_config(values[key])):
                values[key] = OmegaConf.to_container(values[key], resolve=True, throw_on_missing=True)
            if isinstance(values.get("extra"), dict):
                added = [key for key in values if key not in key_types(self.source.schema)]
                values["extra"] |= {key: values.pop(key) for key in added}
            return fill(self.schema, values)

    def _compose_config_from_defaults_list(self, defaults: list[ResultDefault], repo: Any) -> DictConfig:
        arguments, recipe, network = self._composing
        of_hydra = [one for one in defaults if str(one.config_path).startswith("hydra/")]
        built_in, experiment, options, files = [], [], dict[str, Layer](), []
        for default in (one for one in defaults if one not in of_hydra):
            loaded, group = self._load_single_config(default, repo), str(default.config_path).split("/")[0]
            if loaded.provider == "main":
                note_configs_read(partial(list, [resource_dir("configs") / f"{default.config_path}.yaml"]))
                built_in.append(Layer(_plain(loaded.config)))
            elif group == "experiment":
                experiment.append(Layer(_plain(loaded.config), loaded.path, set(arguments.choices)))
            else:  # one layer for a group, since its files may each hold some arguments of one class
                lower = options[group].values if group in options else {}
                options[group] = Layer(_plain(OmegaConf.merge(lower, loaded.config)), loaded.path)
                files.append(Layer(_plain(loaded.config), loaded.path))

        asked = {*arguments.choices, *arguments.typed}
        layers = [  # from the lowest to the highest
            *built_in,
            *(layer for group, layer in options.items() if group not in asked),
            *(layer.under_later_choices(is_recipe=True) for layer in experiment),
            *([recipe.under_later_choices()] if recipe else []),
            *(layer for group, layer in options.items() if group in asked),
            *(layer.over(options) for layer in arguments.layers),
            *([network] if network else []),
        ]
        self._layers = [*layers, *files]  # to find the file that holds a mistake
        for key, value in arguments.typed.items():  # `+loss._target_=...` starts the section afresh too
            group, _, name = key.partition(".")
            if name == TARGET and group.isidentifier() and not is_part(section_of(layers, group)):
                layers.append(Layer({group: {TARGET: value}}))

        config = super()._compose_config_from_defaults_list(of_hydra, repo)
        merge_into(config, self.schema, layers)
        keys = [key for key in arguments.replacing() if not repo.group_exists(key)]
        refuse_missing_keys(self.schema, _plain(config), keys)
        return config


def _plain(config: Any) -> Any:
    return OmegaConf.to_container(config)
