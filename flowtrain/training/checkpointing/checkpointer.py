"""Write a run's checkpoints, and put one back into a training step."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from flowtrain.atomic import replacing, write_bytes
from flowtrain.errors import FlowtrainError
from flowtrain.models.loading import model_entries
from flowtrain.profiling.records import SCORES, main_score
from flowtrain.training.optim.optimizers import restore_state
from flowtrain.training.plain_data import as_plain_data
from flowtrain.training.state import TrainState
from flowtrain.training.step import TrainStep
from flowtrain.training.validation import Score

Checkpoint = dict[str, Any]


class Checkpointer:
    """Writes last.pt, keeps the `keep` before it as step_N.pt, and copies the best one to best.pt.

    Each holds the run's `config`. A resumed run passes the checkpoint that it goes on from as `last`.
    """

    def __init__(self, folder: Path, config: dict[str, Any], keep: int, last: Checkpoint | None) -> None:
        self.last_path, self.best_path = folder / "last.pt", folder / "best.pt"
        self.last_step: int | None = last["step"] if last else None
        self._config, self._keep = config, keep
        self._best = {name: last.get(f"best_validation_{name}") if last else None for name in SCORES}
        self._set_digest: str | None = last.get("validation_set") if last else None

    def save(self, step: TrainStep, state: TrainState, score: Score | None) -> None:
        scores = score.metrics if score and score.competes_for_best else {}
        self._set_digest = score.set_digest if score else self._set_digest
        main, best = main_score(scores), self._best[main_score(scores)]
        is_best = main in scores and (best is None or scores[main] < best)
        if is_best:
            self._best[main] = scores[main]
        checkpoint = {
            **model_entries(step.model),
            "optimizer": step.optimizer.state_dict(),
            "schedule": step.schedule.state_dict(),
            "loss": step.loss_module.state_dict(),
            "loss_scaler": _stored_scaler(step.scaler),
            "config": self._config,
            **state.state_dict(),
            **{f"validation_{name}": scores.get(name) for name in SCORES},
            **{f"best_validation_{name}": value for name, value in self._best.items()},
            "validation_set": self._set_digest,
        }
        # Through memory, because torch reports a full disk as an obscure RuntimeError.
        buffer = io.BytesIO()
        torch.save(as_plain_data(checkpoint), buffer)
        with replacing(self.last_path) as scratch:
            scratch.write_bytes(buffer.getvalue())
            self._keep_the_one_before()
        self.last_step = state.step
        for old in earlier_checkpoints(self.last_path.parent)[self._keep :]:
            with suppress(OSError):
                old.unlink()
        if is_best:
            write_bytes(self.best_path, buffer.getvalue())

    def discard(self) -> None:
        with suppress(OSError):
            for path in (self.last_path, self.best_path):
                path.unlink(missing_ok=True)
            self.last_path.parent.rmdir()

    def _keep_the_one_before(self) -> None:
        if self.last_step is None or not self._keep or not self.last_path.exists():
            return
        kept = self.last_path.with_name(f"step_{self.last_step}.pt")
        kept.unlink(missing_ok=True)
        try:
            os.link(self.last_path, kept)  # so that there is a last.pt at every moment
        except OSError:
            self.last_path.rename(kept)


def earlier_checkpoints(folder: Path) -> list[Path]:
    """The step_N.pt files, newest first."""
    steps = {path: path.stem.removeprefix("step_") for path in folder.glob("step_*.pt")}
    return sorted((path for path in steps if steps[path].isdecimal()), key=lambda path: -int(steps[path]))


def restore(step: TrainStep, checkpoint: Checkpoint) -> None:
    try:
        step.model.load_state_dict(checkpoint["model"])
        step.loss_module.load_state_dict(checkpoint.get("loss", {}))
        restore_state(step.optimizer, checkpoint["optimizer"])
    except (RuntimeError, ValueError, KeyError) as error:
        raise FlowtrainError(
            "the run's checkpoint does not fit its network, loss or optimizer; "
            f"has their code changed?\n{error}"
        ) from error
    if schedule := checkpoint.get("schedule"):
        step.schedule.restore(schedule, checkpoint["step"])
    if stored := checkpoint.get("loss_scaler"):
        values = {"scale": float(stored["scale"]), "_growth_tracker": int(stored["good_steps"])}
        step.scaler.load_state_dict(step.scaler.state_dict() | values)


def _stored_scaler(scaler: torch.amp.GradScaler) -> dict[str, torch.Tensor] | None:
    """The scaler's state, under the names that format 1 has for it."""
    if not (state := scaler.state_dict()):
        return None
    return {
        "scale": torch.tensor(state["scale"]),
        "good_steps": torch.tensor(float(state["_growth_tracker"])),
    }
