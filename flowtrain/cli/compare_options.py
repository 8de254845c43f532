"""The options that `time`, `compare`, `bisect` and `history` share, and how their reports are delivered."""

import argparse
import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from flowtrain.atomic import write_bytes
from flowtrain.compare.project.repository import Project
from flowtrain.compare.project.sides import Settings
from flowtrain.compare.reports.formats import as_markdown, as_text, is_our_markdown
from flowtrain.compare.reports.page import is_our_html, render
from flowtrain.errors import FlowtrainError, require
from flowtrain.outputs import claim_report, json_with
from flowtrain.paths import user_path

REPORT_FORMAT_VERSION = 1
_OUTPUTS = {
    "json": "all figures, with the raw samples",
    "markdown": "for a pull request",
    "html": "with plots",
}
_OVERRIDE = re.compile(r"\+*[A-Za-z_][\w.]*=")


def make_parser(command: str, usage: str, about: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"flowtrain {command}",
        usage=f"%(prog)s {usage}",
        description=about,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    data = "data that git ignores and the command needs; may be repeated"
    add("--link", type=user_path, action="append", default=[], metavar="PATH", help=data)
    add(
        "--timeout",
        metavar="TIME",
        default="2m",
        help="end a command that makes no progress for this long (2m)",
    )
    add(
        "--repo", type=user_path, default=Path(), metavar="DIR", help="the project's folder (the current one)"
    )
    for name, purpose in _OUTPUTS.items():
        add(f"--{name}", type=user_path, metavar="FILE", help=f"also write a report: {purpose}")
    return parser


def make_paired_parser(command: str, revisions: str, about: str) -> argparse.ArgumentParser:
    parser = make_parser(command, f"{revisions} [options] [-- COMMAND | key=value ...]", about)
    add = parser.add_argument
    add("words", nargs="*", metavar="key=value", help="with no command: overrides of `flowtrain train`")
    add("--config-dir", metavar="DIR", help="with no command: passed on to `flowtrain train`")
    add("--budget", metavar="TIME", help="for a comparison: 90s, 10m or 2h (10m, or 30m with --epochs)")
    add("--margin", metavar="PERCENT", default="2", help="a change within this is called the same (2)")
    add("--epochs", action="store_true", help="alternate whole epochs of `flowtrain train`")
    add("--steps", type=int, metavar="N", help="timed steps a side in a round (chosen by their length)")
    return parser


def split_command(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns flowtrain's own arguments, and the command after --."""
    if "--" not in arguments:
        return list(arguments), []
    place = arguments.index("--")
    own, command = list(arguments[:place]), list(arguments[place + 1 :])
    if not command:
        raise FlowtrainError("expected a command after --, as in: -- python train.py")
    return own, ["env", *command] if re.match(r"\w+=", command[0]) else command  # as a shell reads NAME=VALUE


def split_words(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the revisions or runs, and the overrides. A sweep's folder may be named like an override."""
    overrides = [word for word in words if _OVERRIDE.match(word) and not os.path.isdir(word)]  # noqa: PTH112
    return [word for word in words if word not in overrides], overrides


def read_settings(options: argparse.Namespace, project: Project, command: list[str]) -> Settings:
    require(options.steps is None or options.steps > 0, "--steps", "1 or more", options.steps)
    links = [_link(path, project) for path in options.link]
    return Settings(
        budget_seconds=_seconds("--budget", options.budget or ("30m" if options.epochs else "10m")),
        steps=options.steps,
        timeout_seconds=_seconds("--timeout", options.timeout),
        command=command,
        links=[path for path in links if path.is_relative_to(project.root)],  # others need no link
    )


def read_paired_settings(
    options: argparse.Namespace, project: Project, command: list[str], overrides: list[str]
) -> Settings:
    margin = _number(options.margin.removesuffix("%"))
    require(0 < margin < 100, "--margin", "a percentage above 0 and under 100", options.margin)
    if options.config_dir:
        overrides = [*overrides, f"--config-dir={options.config_dir}"]
    if command and overrides:
        raise FlowtrainError(f"{overrides[0]}: put the command's own arguments after --, with the command")
    if command and options.epochs:
        raise FlowtrainError(
            "--epochs needs the records of flowtrain's own train; for a command, raise --steps"
        )
    if options.epochs and options.steps:
        raise FlowtrainError("--steps does not go with --epochs; set the epoch with train.steps_per_epoch=N")
    settings = read_settings(options, project, command)
    return replace(settings, overrides=overrides, whole_epochs=options.epochs, margin=margin / 100)


def _link(path: Path, project: Project) -> Path:
    """The path's last part is not resolved, since it may itself be a link to another disk."""
    for found in (Path(os.path.normpath(folder / path)) for folder in (project.folder, Path.cwd())):
        if os.path.lexists(found):
            return found if found.is_relative_to(project.root) else found.parent.resolve() / found.name
    raise FlowtrainError(f"--link {path}: no such file or folder")


def _seconds(option: str, text: str) -> float:
    found = re.fullmatch(r"(.*?) ?(s|m|min|h)?", text)
    seconds = _number(found[1]) * {"m": 60, "min": 60, "h": 3600}.get(found[2], 1) if found else math.nan
    require(0 < seconds < 1e8, option, "a time such as 90s, 10m or 2h", text)
    return seconds


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def check_outputs(options: argparse.Namespace) -> None:
    """Refuses a report's file now, before minutes are spent on measuring."""
    is_our_json = json_with(
        ("kind", "numerics"), ("kind", "probes"), ("kind", "a", "b"), ("kind", "commits"), ("kind", "stalls")
    )
    recognisers, taken = {"json": is_our_json, "markdown": is_our_markdown, "html": is_our_html}, set()
    for name in _OUTPUTS:
        if path := getattr(options, name):
            claim_report(path, f"--{name} ", recognisers[name])
            if path.resolve() in taken:
                raise FlowtrainError(
                    f"--{name} {path}: another report goes there too; give each its own file"
                )
            taken.add(path.resolve())


def deliver(options: argparse.Namespace, kind: str, result: Any) -> None:
    """Writes the files that the options ask for, and prints the report."""

    def write(path: Path | None, text: str) -> None:
        if path:
            write_bytes(path, text.encode())

    figures = {"format_version": REPORT_FORMAT_VERSION, "kind": kind, **asdict(result)}
    page = render(kind, result)
    try:
        write(options.json, json.dumps(figures, indent=1, default=str) + "\n")
        write(options.markdown, as_markdown(page))
        write(options.html, page)
    finally:  # a full disk must not cost the printed report
        print(as_text(page), flush=True)
