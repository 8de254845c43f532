"""Send a run's figures to a tracking service, each step once, however often the run is killed and resumed.

A service cannot take back what a killed run sent after its last checkpoint. The resumed run computes the same
figures again, so it stays silent until it has passed the last step that was sent.

Only the service's own settings, such as its environment variables, say where the figures go. The run's folder
may be a download, so it holds no address and no id of a service's run: only a token, which is hashed.
"""

import hashlib
import json
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from flowtrain.atomic import write_bytes
from flowtrain.errors import WriteError
from flowtrain.hooks.base import Hook, Progress
from flowtrain.hooks.scalars import (
    Hyperparameters,
    Scalars,
    epoch_scalars,
    in_unicode,
    progress_scalars,
    score_scalars,
)
from flowtrain.paths import user_path
from flowtrain.profiling.records import FORMAT_VERSION, EpochRecord, refuse_newer_format


@dataclass
class _State:
    """What NAME_run.json holds."""

    format_version: int = FORMAT_VERSION
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    sent_step: int = -1
    held_step: int = -1  # An epoch's last step waits for the epoch's scores, so that the two make one row.
    held: Scalars = field(default_factory=dict)


class ServiceLogger(Hook, ABC):
    name: str  # also that of the service's package, and of flowtrain's extra for it

    def __init__(self, run_dir: Path, hyperparameters: Hyperparameters, epoch_ends: Sequence[int]) -> None:
        self._path, self._epoch_ends = _state_file(self.name, run_dir), epoch_ends
        self._state, self._is_finished = _read_state(self._path), False
        title = in_unicode("/".join(run_dir.absolute().parts[-2:]))  # A sweep's jobs are only numbered.
        self.connect(_digest(self._state.token), title, hyperparameters)

    @abstractmethod
    def connect(self, key: str, title: str, hyperparameters: Hyperparameters) -> None:
        """Open the service's run that `key` identifies, or make it."""

    @abstractmethod
    def send(self, step: int, scalars: Scalars) -> None: ...

    @abstractmethod
    def end(self, is_finished: bool) -> None: ...

    def catch_up(self, records: list[EpochRecord]) -> None:
        self._save()
        with suppress(WriteError):  # With a read-only home folder, a resume must name the logger again.
            write_bytes(_consent_file(self._path, self._state), b"")
        for record in records:
            self._send_once(record.step, epoch_scalars(record))

    def on_starting_scores(self, scores: dict[str, float], validated_on: str) -> None:
        self._send_once(0, score_scalars(scores, validated_on))

    def on_progress(self, progress: Progress) -> None:
        if progress.step in self._epoch_ends:
            self._state.held_step, self._state.held = progress.step, progress_scalars(progress)
            self._save()
        else:
            self._send_once(progress.step, progress_scalars(progress))

    def after_epoch(self, record: EpochRecord) -> None:
        self._send_once(record.step, epoch_scalars(record))
        self._is_finished = record.step == self._epoch_ends[-1]

    def close(self) -> None:
        self.end(self._is_finished)

    def _send_once(self, step: int, scalars: Scalars) -> None:
        state = self._state
        if step > state.sent_step:
            state.sent_step = step
            self._save()  # first, so that a kill in between cannot repeat the row
            self.send(step, (state.held if state.held_step == step else {}) | scalars)

    def _save(self) -> None:
        write_bytes(self._path, (json.dumps(asdict(self._state), indent=2) + "\n").encode())


def was_started_here(name: str, run_dir: Path) -> bool:
    """Whether this user has sent this very folder's run to the service before."""
    path = _state_file(name, run_dir)
    return _consent_file(path, _read_state(path)).exists()


def _state_file(name: str, run_dir: Path) -> Path:
    return run_dir / f"{name}_run.json"


def _consent_file(state_file: Path, state: _State) -> Path:
    """It lies outside the run's folder, so that no download can bring it along."""
    home = user_path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    return home / "flowtrain" / "logged_runs" / _digest(f"{state_file.resolve()} {state.token}")


def _read_state(path: Path) -> _State:
    """Without a whole file, the service gets a new run."""
    try:
        stored = dict(json.loads(path.read_bytes()))
        refuse_newer_format(stored, path)
        held = {name: float(value) for name, value in dict(stored["held"]).items()}
        return _State(
            FORMAT_VERSION, str(stored["token"]), int(stored["sent_step"]), int(stored["held_step"]), held
        )
    except (OSError, ValueError, KeyError, TypeError):
        return _State()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
