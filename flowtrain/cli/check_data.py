"""`flowtrain check-data`"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from flowtrain.atomic import write_bytes
from flowtrain.cli.configuration import parse_config
from flowtrain.data.checks.files import KINDS, Finding, check_files, check_items, open_for_checking
from flowtrain.data.checks.plausibility import require_fitting_flow
from flowtrain.data.config import LAYOUTS, DataConfig
from flowtrain.data.datasets import Dataset, checks_flow, open_datasets
from flowtrain.data.own.pairs import OwnPairs
from flowtrain.data.own.section import validation_part
from flowtrain.errors import FlowtrainError
from flowtrain.outputs import claim_report, json_with
from flowtrain.paths import user_path
from flowtrain.targets import FOOTAGE, TARGET, Part

_ABOUT = """Read every file of a data set, and list the missing, damaged, non-finite and mismatched ones.

example:
  flowtrain check-data data=things data.root=FlyingThings3D output=faults.json"""
_SHOWN = 20  # findings of each kind
FORMAT_VERSION = 1


@dataclass
class CheckDataConfig:
    data: DataConfig | Part = field(default_factory=DataConfig)
    output: str | None = None  # a JSON file, with every finding


def main(arguments: Sequence[str]) -> int:
    config = parse_config("check-data", CheckDataConfig, arguments, _ABOUT)
    opened = _open(config.data)
    unit = "files" if isinstance(config.data, DataConfig) else "items"
    if config.output is not None:
        claim_report(user_path(config.output), "output=", json_with(("findings",)))
    for dataset, _ in opened if checks_flow(config.data) else ():
        require_fitting_flow(dataset)
    everything: list[dict[str, str]] = []
    faults = 0
    for dataset, findings in opened:
        print(f"data: {dataset.describe()}")
        if isinstance(dataset.pairs, OwnPairs):
            count, found = len(dataset.pairs), check_items(dataset.pairs)
        else:
            count, found = check_files(dataset.stored)
        findings += found
        _show(findings, f"{count} {unit}")
        everything += [{"data": dataset.name, **asdict(one)} for one in findings]
        faults += sum(one.kind != "non-finite" or not LAYOUTS[dataset.name].holds_nan for one in findings)
    if config.output is not None:
        report = {"format_version": FORMAT_VERSION, "findings": everything}
        write_bytes(user_path(config.output), (json.dumps(report, indent=2) + "\n").encode())
        print(f"wrote {config.output}")
    if faults:
        raise FlowtrainError(f"{faults} of the {unit} {'is' if faults == 1 else 'are'} at fault")
    return 0


def _open(data: DataConfig | Part) -> list[tuple[Dataset, list[Finding]]]:
    if not isinstance(data, DataConfig):
        if data[TARGET] == FOOTAGE:
            raise FlowtrainError("data=frames needs no check: train skips and names an unreadable frame")
        purposes = ("train", "val") if validation_part(data) else ("train",)
        return [(dataset, []) for purpose in purposes for dataset in open_datasets(data, purpose)]
    members = [member for member in data.members() if member.config.name != "synthetic"]
    if not members:
        raise FlowtrainError("check-data needs data=NAME and data.root=DIR")
    data.refuse_unused_keys()
    return [open_for_checking(member) for member in members]


def _show(findings: list[Finding], checked: str) -> None:
    counts = []
    for kind in KINDS:
        of_kind = [one for one in findings if one.kind == kind]
        for one in of_kind[:_SHOWN]:
            print(f"{kind}: {one.path}: {one.cause}")
        if len(of_kind) > _SHOWN:
            print(f"{kind}: {len(of_kind) - _SHOWN} more; output=FILE.json lists them all")
        if of_kind or kind != "unsupported":
            counts.append(f"{len(of_kind)} {kind}")
    print(f"checked {checked}: {', '.join(counts)}")
