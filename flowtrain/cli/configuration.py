"""The flags of the commands that take `key=value`. Those that Hydra has too are answered by Hydra."""

import argparse
import dataclasses
import itertools
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import yaml
from hydra._internal.hydra import Hydra

from flowtrain.config.inheritance import compose_new_run
from flowtrain.config.loader import Loader
from flowtrain.config.mistakes import explaining_hydra_errors
from flowtrain.config.resuming import compose_run
from flowtrain.config.schema import Config, built_in_groups
from flowtrain.errors import FlowtrainError

_FLAGS_WITH_A_VALUE = (
    "--config-dir",
    "-cd",
    "--config-name",
    "-cn",
    "--cfg",
    "-c",
    "--package",
    "-p",
    "--info",
    "-i",
)
_INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def parse_config(command: str, schema: type[Config], arguments: Sequence[str], about: str) -> Config:
    loader, options = parse_arguments(command, schema, arguments, about)
    return loader.load(options.overrides)


def split_paths(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The paths among the arguments, and the rest. A word like key=value is a path if such a file exists."""
    paths, rest = list[str](), list[str]()
    for before, word in itertools.pairwise(["", *arguments]):
        is_flag = word.startswith("-") or before in _FLAGS_WITH_A_VALUE
        is_key = re.match(r"\+*[A-Za-z_][\w.]*=", word) and not os.path.exists(word)  # noqa: PTH110 (never raises)
        (rest if is_flag or is_key else paths).append(word)
    return paths, rest


def compose_config(
    command: str, schema: type[Config], arguments: Sequence[str], config_dir: str | None = None
) -> Config:
    """configs/`command`.yaml with the arguments applied, checked against `schema`."""
    loader = Loader(command, schema, config_dir)
    if command == "train":
        loader.compose_job = compose_new_run
    return loader.load(arguments)


def parse_arguments(
    command: str, schema: type[Config], arguments: Sequence[str], about: str
) -> tuple[Loader[Config], argparse.Namespace]:
    """Exits after a flag that only prints something."""
    parser = _parser(command, schema, about)
    options = parser.parse_intermixed_args(arguments)
    loader = Loader(options.config_name, schema, options.config_dir)
    hydra, name = Hydra(command, loader), options.config_name
    if command == "train":
        loader.compose_job = compose_run
    loader.only_prints = bool(options.show_config or options.cfg or options.info)  # each exits below
    if options.shell_completion:
        with suppress(FlowtrainError), explaining_hydra_errors():  # the line is only half typed
            hydra.shell_completion(name, options.overrides)
    elif options.show_config:
        print(
            yaml.safe_dump(dataclasses.asdict(cast(Any, loader.load(options.overrides))), sort_keys=False),
            end="",
        )
    elif options.cfg:
        with explaining_hydra_errors():
            hydra.show_cfg(name, options.overrides, options.cfg, options.package, options.resolve)
    elif options.hydra_help:
        hydra.hydra_help(name, parser, options)
    elif options.info:
        hydra.show_info(options.info, name, options.overrides)
    else:
        return loader, options
    raise SystemExit(0)


def _parser(command: str, schema: type, about: str) -> argparse.ArgumentParser:
    """Hydra's own parser takes no flag between two keys, and cannot be made on Python 3.14."""
    groups = "".join(f"\n  {name}={'|'.join(options)}" for name, options in built_in_groups(schema).items())
    parser = argparse.ArgumentParser(
        prog=f"flowtrain {command}",
        description=about,
        epilog=f"config groups:{groups}" if groups else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, add_mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("overrides", nargs="*", metavar="key=value", help="a config key or group, or config=FILE.yaml")
    add("--config-dir", "-cd", metavar="DIR", help="your own options, as DIR/GROUP/NAME.yaml")
    add("--config-name", "-cn", metavar="NAME", default=command, help="start from DIR/NAME.yaml")
    if command == "train":
        add_mode("--multirun", "-m", action="store_true", help="sweep: run a job for each value in key=a,b")
    add_mode("--show-config", action="store_true", help="print every key with its final value, and exit")
    add_mode("--cfg", "-c", choices=("job", "hydra", "all"), help="print the config as Hydra composes it")
    add("--package", "-p", metavar="KEY", help="with --cfg: print only this section")
    add("--resolve", action="store_true", help="with --cfg: resolve each ${...}")
    add_mode("--info", "-i", nargs="?", const="all", choices=_INFO, help="print what Hydra finds and chooses")
    add_mode(
        "--shell-completion", "-sc", action="store_true", help="with install=bash: set up tab completion"
    )
    add_mode("--hydra-help", action="store_true", help="list Hydra's own groups, such as its sweepers")
    return parser
