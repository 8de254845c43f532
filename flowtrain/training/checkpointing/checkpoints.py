"""Write a run's checkpoints, and put one back into a training step."""

import io
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from flowtrain.atomic import replacing, write_bytes
from flowtrain.models.loading import model_entries
from flowtrain.profiling.records import HELD_OUT
from flowtrain.training.config import RunConfig
from flowtrain.training.optim.optimizers import restore_state
from flowtrain.training.state import Position
from flowtrain.training.step import TrainingStep
from flowtrain.training.validation import Score

Checkpoint = dict[str, Any]


class Checkpoints:
    """`last.pt`, a few that it replaced as `step_N.pt`, and `best.pt`, of the lowest held-out EPE."""

    def __init__(self, folder: Path, config: RunConfig, last: Checkpoint | None = None) -> None:
        self.last_path, self.best_path = folder / "last.pt", folder / "best.pt"
        self.last_step: int | None = last["step"] if last else None
        self._config = config
        self._best_epe: float | None = last["best_validation_epe"] if last else None
        self._set_digest: str | None = last.get("validation_set") if last else None

    def save(self, trainer: TrainingStep, position: Position, score: Score | None) -> None:
        epe = score.figures["epe"] if score and score.validated_on == HELD_OUT else None
        self._set_digest = score.set_digest if score else self._set_digest
        is_best = epe is not None and (self._best_epe is None or epe < self._best_epe)
        if is_best:
            self._best_epe = epe
        checkpoint = {
            **model_entries(trainer.model),
            "optimizer": trainer.optimizer.state_dict(),
            "loss_scaler": trainer.scaler.state_dict() if trainer.scaler else None,
            "config": asdict(self._config),
            **position.entries(),
            "validation_epe": epe,
            "best_validation_epe": self._best_epe,
            "validation_set": self._set_digest,
        }
        # Through memory, because torch reports a full disk as an obscure RuntimeError.
        buffer = io.BytesIO()
        torch.save(_on_cpu(checkpoint), buffer)
        with replacing(self.last_path) as scratch:
            scratch.write_bytes(buffer.getvalue())
            self._keep_the_one_before()
        self.last_step = position.step
        for old in earlier_checkpoints(self.last_path.parent)[self._config.train.keep_checkpoints :]:
            with suppress(OSError):
                old.unlink()
        if is_best:
            write_bytes(self.best_path, buffer.getvalue())

    def _keep_the_one_before(self) -> None:
        if self.last_step is None or not self._config.train.keep_checkpoints or not self.last_path.exists():
            return
        kept = self.last_path.with_name(f"step_{self.last_step}.pt")
        kept.unlink(missing_ok=True)
        try:
            os.link(self.last_path, kept)  # so that there is a last.pt at every moment
        except OSError:
            self.last_path.rename(kept)


def earlier_checkpoints(folder: Path) -> list[Path]:
    """The newest first."""
    steps = {path: path.stem.removeprefix("step_") for path in folder.glob("step_*.pt")}
    return sorted((path for path in steps if steps[path].isdecimal()), key=lambda path: -int(steps[path]))


def restore(trainer: TrainingStep, checkpoint: Checkpoint) -> None:
    trainer.model.load_state_dict(checkpoint["model"])
    restore_state(trainer.optimizer, checkpoint["optimizer"]["state"])
    if trainer.scaler and checkpoint.get("loss_scaler"):
        trainer.scaler.load_state_dict(checkpoint["loss_scaler"])


def _on_cpu(value: Any) -> Any:
    """So that a plain torch.load opens the file on a machine with no GPU."""
    if isinstance(value, dict):
        return {key: _on_cpu(item) for key, item in value.items()}
    return value.cpu().contiguous() if isinstance(value, torch.Tensor) else value
