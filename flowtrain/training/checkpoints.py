"""Write a run's checkpoints."""

import io
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from flowtrain.atomic import write_bytes
from flowtrain.models.loading import model_entries
from flowtrain.training.config import RunConfig
from flowtrain.training.step import TrainingStep


class Checkpoints:
    """`last.pt` after every epoch, and `best.pt` when the validation EPE is the lowest so far."""

    def __init__(self, folder: Path, config: RunConfig) -> None:
        self.last_path, self.best_path = folder / "last.pt", folder / "best.pt"
        self._config = config
        self._best_epe: float | None = None

    def save(self, trainer: TrainingStep, epoch: int, step: int, epe: float | None) -> None:
        is_best = epe is not None and (self._best_epe is None or epe < self._best_epe)
        if is_best:
            self._best_epe = epe
        checkpoint = {
            **model_entries(trainer.model),
            "optimizer": trainer.optimizer.state_dict(),
            "config": asdict(self._config),
            "epoch": epoch,
            "step": step,
            "validation_epe": epe,
            "best_validation_epe": self._best_epe,
        }
        # Through memory, because torch reports a full disk as an obscure RuntimeError.
        buffer = io.BytesIO()
        torch.save(_on_cpu(checkpoint), buffer)
        for path in [self.last_path, self.best_path] if is_best else [self.last_path]:
            write_bytes(path, buffer.getvalue())


def _on_cpu(value: Any) -> Any:
    """So that a plain torch.load opens the file on a machine with no GPU."""
    if isinstance(value, dict):
        return {key: _on_cpu(item) for key, item in value.items()}
    return value.cpu() if isinstance(value, torch.Tensor) else value
