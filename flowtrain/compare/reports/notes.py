"""Sentences that several reports share."""

from collections.abc import Iterator, Sequence
from typing import Any

from flowtrain.compare.reports.document import Paragraph, listing, note


def outside_files(protected: Sequence[str], new: Sequence[str]) -> Iterator[Paragraph]:
    if protected:
        yield note(
            "The command's writes to ", *listing(protected), " were diverted, so nothing there has changed."
        )
    if new:
        yield note("Outside its temporary copy, the command made ", *listing(new), ".")


def processor(facts: dict[str, Any]) -> str:
    hardware = facts["hardware"]
    threads = f"{hardware['threads']} thread{'s' * (hardware['threads'] > 1)}"
    name = hardware["gpu"]["name"] if hardware["gpu"] else f"{hardware['cpu']}, {threads}"
    return name + (f", rank 0 of {hardware['ranks']}" if hardware.get("ranks", 1) > 1 else "")
