"""A run of Weights & Biases. Its own settings, such as WANDB_PROJECT and WANDB_MODE, say where it goes."""

from flowtrain.hooks.loggers.service import ServiceLogger
from flowtrain.hooks.scalars import Hyperparameters, Scalars


class WandbLogger(ServiceLogger):
    name = "wandb"

    def connect(self, key: str, title: str, hyperparameters: Hyperparameters) -> None:
        import wandb

        # No `dir=`: wandb reads a settings file there, and the run's folder may be a download.
        settings = wandb.Settings(quiet=True)
        self._run = wandb.init(id=key, name=title, resume="allow", reinit="create_new", settings=settings)
        self._run.config.update(hyperparameters, allow_val_change=True)

    def send(self, step: int, scalars: Scalars) -> None:
        self._run.log(scalars, step=step, commit=True)

    def end(self, is_finished: bool) -> None:
        self._run.finish(exit_code=0 if is_finished else 1)
