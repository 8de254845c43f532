"""Hydra's config loader, with what the manual promises beyond it. Each job of a sweep is composed here too.

From the lowest layer to the highest:

1. the dataclasses' defaults, and the built-in files that Hydra's defaults list chooses
2. the user's own experiment, after the options of theirs that it chooses
3. the recipe of `checkpoint=`
4. the user's own options that the arguments choose
5. `config=` files
6. single keys
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.default_element import ResultDefault
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flowtrain.config.arguments import Request, argument_types
from flowtrain.config.layers import Layer, merge, merge_layers
from flowtrain.config.quoting import in_quotes, is_sweep, quote
from flowtrain.config.schema import (
    Config,
    UnknownKeyError,
    close_keys,
    default_values,
    fill,
    is_part,
    key_types,
)
from flowtrain.config.source import OwnFiles
from flowtrain.dotted_keys import flatten
from flowtrain.errors import FlowtrainError
from flowtrain.paths import resource_dir, user_path
from flowtrain.profiling.provenance import note_configs_read
from flowtrain.targets import TARGET


@dataclasses.dataclass
class Composed:
    config: DictConfig  # as Hydra has it, with its `hydra` section
    request: Request
    places: dict[str, str] = dataclasses.field(default_factory=dict)  # each dotted key's file and line
    new_keys: list[str] = dataclasses.field(default_factory=list)  # typed, and in no file


class Loader(ConfigLoaderImpl, Generic[Config]):
    def __init__(self, name: str, schema: type[Config], config_dir: str | None = None) -> None:
        """`name` is that of the primary config, configs/`name`.yaml."""
        version.setbase("1.3")
        setup_globals()
        JobRuntime().set("name", name)
        super().__init__(create_config_search_path(str(resource_dir("configs"))))
        folder = None if config_dir is None else user_path(config_dir)
        if folder and not folder.is_dir():
            raise FlowtrainError(f"--config-dir {folder}: no such folder")
        self.name, self.schema = name, schema
        self.source = OwnFiles(folder, key_types(cast(type, schema)), built_in_groups(schema))
        self.repository.sources.insert(-1, self.source)  # Hydra wants its own store last
        # How a job is composed. `train` puts in its own, which knows `resume=` and `checkpoint=`.
        self.compose_job: Callable[[Any, Sequence[str]], Composed] = Loader.compose

    def load(self, arguments: Sequence[str]) -> Config:
        return self.fill(self.compose_job(self, arguments))

    def quote(self, arguments: Sequence[str], sweeping: bool) -> list[str]:
        """A sweeper keeps only the last value of a key, so each `config=` after the first gets a number."""
        quoted = [quote(one, argument_types(self.source), sweeping) for one in arguments]
        files = [index for index, one in enumerate(quoted) if one.lstrip("+").startswith("config=")]
        for number, index in enumerate(files[1:], 2):
            quoted[index] = quoted[index].replace("config=", f"config@_{number}=", 1)
        return quoted

    def compose(
        self, arguments: Sequence[str], inherited: Layer | None = None, network: Layer | None = None
    ) -> Composed:
        """`inherited` and `network` are a checkpoint's recipe and its `model` section."""
        request = Request(self.source)
        request.add_arguments(arguments)
        request.inherited, request.layers = inherited, request.layers + ([network] if network else [])
        self._composing = composed = Composed(DictConfig({}), request)
        with explaining_hydra_errors(request.places):
            overrides = _for_hydra(request)
            composed.config = super().load_configuration(self.name, overrides, RunMode.RUN)
            if composed.config.hydra.job.chdir:
                raise FlowtrainError(
                    "hydra.job.chdir must be false: paths are relative to the current folder"
                )
            # Hydra would make the directory too early: a run makes it on rank 0, after its checks.
            if "run_dir" in composed.config and composed.config.hydra.run.dir != ".":
                if "run_dir" not in request.keys:
                    composed.config.run_dir = OmegaConf.to_container(composed.config.hydra.run)["dir"]  # type: ignore
                composed.config.hydra.run.dir = "."
            # A launcher sets these later, but `fill` may need them first.
            composed.config.hydra.job.num, composed.config.hydra.runtime.output_dir = 0, "."
        return composed

    def fill(self, composed: Composed) -> Config:
        """Refuse unknown keys, each by the place where it was written, and bad values."""
        config, known = composed.config, self.source.types
        values: Any = OmegaConf.to_container(config)
        added = {key.partition(".")[0] for key in composed.request.added}
        for key in composed.new_keys:
            section = key.partition(".")[0]
            if is_part(values[section]) and key not in composed.request.added and not key.endswith(TARGET):
                arguments = (name for name, _ in flatten(values[section], f"{section}."))
                raise UnknownKeyError(key, arguments, f"To add an argument, write +{key}=VALUE")
            if section in added and section not in known and "extra" in known and close_keys(key, known):
                raise UnknownKeyError(key, known, f"To add a key of your own, write +extra.{key}=VALUE")
        try:
            return self._fill(config, added)
        except UnknownKeyError as error:
            within = (
                place for key, place in composed.places.items() if f"{key}.".startswith(f"{error.key}.")
            )
            if place := next(within, None):
                raise FlowtrainError(f"{place}: {error}") from error
            typed = next((key for key in composed.new_keys if key.startswith(f"{error.key}.")), error.key)
            raise UnknownKeyError(typed, known) from error

    def fill_job(self, config: DictConfig) -> Config:
        """For the config that Hydra hands to a job. Its keys were checked when it was composed."""
        return self._fill(config, set(map(str, config)))

    def _fill(self, config: DictConfig, added: set[str]) -> Config:
        """The keys `added` at the top, as by `+note=text`, are kept under `extra`."""
        with explaining_hydra_errors(), _as_current(config):
            values: Any = {key: config[key] for key in config if key != "hydra"}
            for key in (key for key in values if OmegaConf.is_config(values[key])):
                values[key] = OmegaConf.to_container(values[key], resolve=True, throw_on_missing=True)
        if isinstance(values.get("extra"), dict):
            own = [key for key in values if key in added and key not in self.source.types]
            values["extra"] |= {key: values.pop(key) for key in own}
        return fill(self.schema, values)

    def load_configuration(
        self, config_name: str | None, overrides: list[str], run_mode: RunMode, *_: Any, **__: Any
    ) -> DictConfig:
        """What Hydra and its plugins call. Under MULTIRUN it gives the sweep's config, and not a job's."""
        if run_mode == RunMode.MULTIRUN:
            config = self.compose([one for one in overrides if not is_sweep(one)]).config
        else:
            self.fill(composed := self.compose_job(self, overrides))
            config = composed.config
        _describe_arguments(config, overrides)
        return config

    def compute_defaults_list(self, config_name: str | None, overrides: list[str], run_mode: RunMode) -> Any:
        request = self.compose_job(self, overrides).request
        return super().compute_defaults_list(config_name, _for_hydra(request), run_mode)

    def _process_config_searchpath(self, config_name: Any, parsed_overrides: Any, repo: Any) -> None:
        super()._process_config_searchpath(config_name, parsed_overrides, repo)
        if not any(isinstance(source, OwnFiles) for source in repo.get_sources()):  # after hydra.searchpath
            repo.get_sources().insert(-1, self.source)

    def _compose_config_from_defaults_list(self, defaults: list[ResultDefault], repo: Any) -> DictConfig:
        composed, request = self._composing, self._composing.request
        of_hydra = [one for one in defaults if str(one.config_path).startswith("hydra/")]
        config = super()._compose_config_from_defaults_list(of_hydra, repo)
        built_in, own = [Layer(default_values(self.schema))], dict[str, Layer]()
        for default in (one for one in defaults if one not in of_hydra):
            loaded = self._load_single_config(default, repo)
            values: Any = OmegaConf.to_container(loaded.config)
            if loaded.provider == "main":
                note_configs_read(partial(list, [resource_dir("configs") / f"{default.config_path}.yaml"]))
                built_in.append(Layer(values))
            else:  # one layer for a group, since its files may each hold some arguments of one class
                layer = own.setdefault(str(default.config_path).partition("/")[0], Layer({}))
                merge(layer.values, values)
                layer.places |= getattr(loaded, "places", {})
        experiment = own.pop("experiment", Layer({}))
        experiment.is_recipe, experiment.chosen_later = True, set(request.choices)
        typed = {one.partition("=")[0].lstrip("+") for one in request.native} | set(request.choices)
        layers = [
            *built_in,
            *(layer for group, layer in own.items() if group not in typed),
            experiment,
            *([request.inherited] if request.inherited else []),
            *(layer for group, layer in own.items() if group in typed),
            *request.layers,
        ]
        values = merge_layers(layers, own)
        # `+optimizer._target_=...` starts a section afresh, as a file does.
        classes = (key.partition(".")[0] for key in request.keys if key.partition(".")[2] == TARGET)
        if fresh := {name: {TARGET: "???"} for name in classes if not is_part(values.get(name))}:
            values = merge_layers([*layers, Layer(fresh)], own)
        composed.places = {key: place for layer in layers for key, place in layer.places.items()}
        existing = [f"{key}." for key, _ in flatten(values)]
        composed.new_keys = [key for key in request.keys if not _is_among(f"{key}.", existing)]
        config.merge_with(values)
        return config


def built_in_groups(schema: type) -> dict[str, list[str]]:
    sections = [field.name for field in dataclasses.fields(schema)]
    folders = [resource_dir("configs") / name for name in sections + ["experiment"] * ("train" in sections)]
    return {
        one.name: sorted(path.stem for path in one.glob("*.yaml")) for one in sorted(folders) if one.is_dir()
    }


def _describe_arguments(config: DictConfig, arguments: Sequence[str]) -> None:
    """Sweepers and ${hydra.job.override_dirname} read the arguments from here, and want them as typed."""
    hydra = config.hydra
    is_hydra_s = [one.lstrip("+~").startswith(("hydra.", "hydra/")) for one in arguments]
    hydra.overrides.hydra = [one for one, is_it in zip(arguments, is_hydra_s, strict=True) if is_it]
    hydra.overrides.task = task = [one for one, is_it in zip(arguments, is_hydra_s, strict=True) if not is_it]
    style = hydra.job.config.override_dirname
    named = sorted(one for one in task if one.partition("=")[0].lstrip("+") not in style.exclude_keys)
    hydra.job.override_dirname = style.item_sep.join(named).replace("=", style.kv_sep)


@contextmanager
def explaining_hydra_errors(places: Mapping[str, str] | None = None) -> Iterator[None]:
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
            place = (places or {}).get(f"{group}/{option}")
            raise FlowtrainError(f"{place}: {message}" if place else message) from error
        cause = error.__cause__ or error
        key = getattr(cause, "full_key", None)
        lines = str(cause if key or not str(error) else error).partition("Config search path:")[0].split("\n")
        message = f"{key}: {lines[0]}" if key else " ".join(" ".join(lines).split())
        raise FlowtrainError(message) from error


@contextmanager
def _as_current(config: DictConfig) -> Iterator[None]:
    """Let ${hydra:...} be resolved before the job has begun."""
    current = HydraConfig.instance()
    before = current.cfg
    if "hydra" in config:
        current.cfg = config  # type: ignore[assignment]
    try:
        yield
    finally:
        current.cfg = before


def _for_hydra(request: Request) -> list[str]:
    """Hydra may add any key, since `fill` refuses the unknown ones with a suggestion."""
    choices = (f"{group}={in_quotes(option)}" for group, option in request.choices.items())
    # A new name may be a group on Hydra's search path, which takes only one `+`.
    new = {key for key in request.added if "." not in key and key not in request.source.types}
    keys = (one if key in new else f"++{one.lstrip('+')}" for key, one in request.keys.items())
    return [*choices, *keys, *request.native]


def _is_among(key: str, existing: list[str]) -> bool:
    """Also true of a section, and of a list's item."""
    return any(one.startswith(key) or key.startswith(one) for one in existing)
