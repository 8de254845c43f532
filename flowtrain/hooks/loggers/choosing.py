"""Check the names in `logger=`, and start those loggers."""

import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from importlib.util import find_spec
from pathlib import Path

from flowtrain.errors import FlowtrainError
from flowtrain.hooks.base import Hook
from flowtrain.hooks.loggers.csv_file import CsvLogger
from flowtrain.hooks.loggers.mlflow_logger import MlflowLogger
from flowtrain.hooks.loggers.service import ServiceLogger, was_started_here
from flowtrain.hooks.loggers.wandb_logger import WandbLogger
from flowtrain.hooks.scalars import Hyperparameters
from flowtrain.hooks.user import try_hook
from flowtrain.profiling.records import EpochRecord

_SERVICES: dict[str, type[ServiceLogger]] = {"wandb": WandbLogger, "mlflow": MlflowLogger}
LOGGERS = ("tensorboard", "csv", *_SERVICES)  # Every run has TensorBoard, named or not.
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoggedRun:
    folder: Path
    hyperparameters: Hyperparameters
    saved_step: int | None  # of a resumed run's checkpoint
    epoch_ends: Sequence[int]  # the step at which each remaining epoch ends


def require_installed(names: Sequence[str]) -> None:
    for name in (name for name in names if name in _SERVICES):
        # wandb leaves a folder of its own name behind, which Python would take for a package with no origin.
        if (found := find_spec(name)) is None or found.origin is None:
            raise FlowtrainError(
                f"logger={name} needs the package {name}, which is not installed; "
                f"run `pip install {name}`, or install flowtrain with its extra [{name}]"
            )


def without_unasked_services(names: Sequence[str], folder: Path) -> list[str]:
    """For a resume whose loggers only the run's folder names. A download must not start an upload."""
    unasked = [name for name in names if name in _SERVICES and not was_started_here(name, folder)]
    if unasked:
        log.warning(
            "%s was copied or moved here, so nothing is sent to %s; to send it, add logger=%s",
            folder,
            " or ".join(unasked),
            ",".join(names),
        )
    return [name for name in names if name not in unasked]


def start_loggers(names: Sequence[str], run: LoggedRun) -> list[Hook]:
    """A logger that cannot start stops a new run. A resumed one, perhaps unattended, goes on without it."""
    loggers: list[Hook] = []
    with ExitStack() as on_error:
        for name in dict.fromkeys(name for name in names if name != "tensorboard"):
            try:
                with ExitStack() as on_its_error:
                    logger = _make(name, run)
                    on_its_error.callback(try_hook, logger, "close")
                    # The run may have died between an epoch's checkpoint and the logging of its record.
                    logger.catch_up(_earlier_records(run.folder))
                    on_error.push(on_its_error.pop_all())
                loggers.append(logger)
            except Exception as error:
                cause = error if isinstance(error, FlowtrainError) else f"{type(error).__name__}: {error}"
                if run.saved_step is None:
                    raise FlowtrainError(f"logger={name} cannot start: {cause}") from error
                log.warning("logger=%s cannot start, so the run goes on without it: %s", name, cause)
        on_error.pop_all()
    return loggers


def _make(name: str, run: LoggedRun) -> CsvLogger | ServiceLogger:
    if name == "csv":
        return CsvLogger(run.folder, run.saved_step)
    return _SERVICES[name](run.folder, run.hyperparameters, run.epoch_ends)


def _earlier_records(folder: Path) -> list[EpochRecord]:
    path, known = folder / "epochs.jsonl", {field.name for field in fields(EpochRecord)}
    stored = map(json.loads, path.read_bytes().splitlines() if path.exists() else [])
    return [EpochRecord(**{name: value for name, value in one.items() if name in known}) for one in stored]
