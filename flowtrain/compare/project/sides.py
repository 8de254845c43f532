"""What is measured: the settings that both sides share, and what is each side's own."""

from dataclasses import dataclass, field
from pathlib import Path

from flowtrain.compare.analysis.statistics import CONFIDENCE, MARGIN
from flowtrain.compare.project.copies import Copy
from flowtrain.compare.project.repository import Revision
from flowtrain.errors import FlowtrainError


@dataclass(frozen=True)
class Settings:
    overrides: list[str] = field(default_factory=list)  # of flowtrain's own train
    whole_epochs: bool = False
    budget_seconds: float = 600
    margin: float = MARGIN
    steps: int | None = None  # of each side in a round; None chooses by the step's length
    timeout_seconds: float = 120
    command: list[str] = field(default_factory=list)  # empty for flowtrain's own train
    links: list[Path] = field(default_factory=list)
    arguments: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))  # for A only, for B only
    pythons: tuple[Path | None, Path | None] = (None, None)
    confidence: float = CONFIDENCE  # lower only where a finding gets confirmed later


@dataclass(frozen=True)
class Side:
    name: str  # "A" or "B", or "" where there is only one
    revision: Revision
    copy: Copy
    arguments: list[str]
    python: Path | None


class SideError(FlowtrainError):
    """A side does not run, or cannot be measured."""

    def __init__(self, side: Side, fault: str) -> None:
        subject = f"{side.name}, {side.revision.label}," if side.name else "the command"
        super().__init__(f"{subject} {fault}")
        self.side, self.fault = side, fault

    @property
    def in_one_line(self) -> str:
        cause, _, output = self.fault.partition(". Its last lines:")
        lines = output.partition("\nIt was in:")[0].splitlines()
        last = [line.strip() for line in lines if line.startswith("  ")][-1:]
        return ": ".join([cause.splitlines()[0], *last])
