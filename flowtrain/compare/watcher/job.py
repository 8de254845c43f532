"""What flowtrain tells a watched process before it starts."""

from __future__ import annotations

from typing import NamedTuple

VARIABLE = "FLOWTRAIN_JOB"  # names the JSON file that holds the job


class Job(NamedTuple):
    scratch: str  # the script may write anywhere under this
    folder: str  # of this one run of the command: its socket, log and diverted files
    original: str  # the user's own project
    copy: str  # this side's revision of it
    shared: list[str]  # paths in `original` that belong to no revision: linked, or ignored by git
    port: int  # for ranks to meet at
    announced_phases: bool = False  # take the phases from the script's own announcements
    keeps_heap: bool = False  # stop it shrinking
    core: int | None = None  # on which each of its turns begins
    records: str | None = None  # the folder for its recorded steps; None records nothing
    reference: str | None = None  # A's `records`, whose weights and gradients it goes on from
    nudge: bool = False  # disturb the weights by a rounding error
    inside_modules: bool = False  # also record what each module computes, which needs hooks on all of them
    trace_calls: bool = False  # count a Python file as used only if one of its functions is called


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
