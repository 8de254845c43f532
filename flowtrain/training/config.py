"""Everything that defines a training run. docs/configuration.md explains each key."""

import math
from dataclasses import dataclass, field
from typing import Any

from flowtrain.data.config import DATA_NAMES, DataConfig
from flowtrain.data.pipeline.augment_params import AugmentConfig
from flowtrain.errors import FlowtrainError, require, require_choice
from flowtrain.hooks.loggers.choosing import LOGGERS
from flowtrain.hooks.profilers import ProfileConfig
from flowtrain.models.base import ModelConfig
from flowtrain.ops.backends import BACKENDS
from flowtrain.targets import Part
from flowtrain.training.losses import LossConfig
from flowtrain.training.optim.optimizers import OptimizerConfig
from flowtrain.training.optim.schedules import ScheduleConfig
from flowtrain.training.speed import SpeedConfig

_MAY_BE_ZERO = ("workers", "untimed_steps", "keep_checkpoints", "max_unreadable_pairs")


@dataclass
class LoopConfig:
    steps: int = 1000
    steps_per_epoch: int | None = None  # None: one pass over the data
    batch_size: int = 8  # over all ranks and micro-batches
    workers: int | None = None  # loader processes; None chooses by the device and the cores
    log_every: int = 20  # steps
    untimed_steps: int = 2  # the first steps of a run, timed apart as warm-up
    plateau_steps: int = 1000  # when to first warn that nothing is being learned
    micro_batch_size: int | None = None  # the most pairs that a device takes at once; None: no limit
    checkpoint_minutes: float | None = 15.0  # None: only at each epoch's end
    keep_checkpoints: int = 2  # earlier ones, beside last.pt and best.pt
    max_skipped_steps: int = 10  # in a row
    max_unreadable_pairs: int | None = None  # None: by the size of the data set
    timeout_minutes: float = 30.0  # for a loader worker, or another rank

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if key.endswith("_minutes"):
                require(value is None or 0 < value < 1e6, f"train.{key}", "above 0 and under 1e6", value)
                continue
            least = 0 if key in _MAY_BE_ZERO else 1
            require(value is None or value >= least, f"train.{key}", f"{least} or more", value)

    def unreadable_limit(self, pairs: int) -> int:
        """How many pairs of a data set of this size may be unreadable before the run stops."""
        if self.max_unreadable_pairs is not None:
            return self.max_unreadable_pairs
        return min(100, max(3, pairs // 100), pairs // 2)

    def epoch_ends(self, pairs: int, epoch_start: int, steps_done: int) -> list[int]:
        """The step at which each epoch ends, from the one that began at `epoch_start` to the last."""
        length = self.steps_per_epoch or math.ceil(pairs / self.batch_size)
        # The epoch under way may be longer already, if a resume has lowered steps_per_epoch.
        return [*range(max(epoch_start + length, steps_done), self.steps, length), self.steps]


@dataclass
class ValidationConfig:
    data: str | None = None  # None: the training data's own validation split
    root: str | None = None
    every: int = 1  # epochs; the last epoch is always validated, unless this is 0
    max_pairs: int | None = None  # spread evenly over the set

    def __post_init__(self) -> None:
        if self.data is not None:
            require_choice("validation.data", self.data, DATA_NAMES)
        if self.root is not None and self.data in (None, "synthetic"):
            raise FlowtrainError("validation.root needs validation.data=NAME, the data set that it holds")
        require(self.every >= 0, "validation.every", "0 or more", self.every)
        require(
            self.max_pairs is None or self.max_pairs > 0, "validation.max_pairs", "above 0", self.max_pairs
        )


@dataclass
class RunConfig:
    model: ModelConfig | Part
    data: DataConfig | Part = field(default_factory=DataConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    loss: LossConfig | Part = field(default_factory=LossConfig)
    optimizer: OptimizerConfig | Part = field(default_factory=OptimizerConfig)
    schedule: ScheduleConfig | Part = field(default_factory=ScheduleConfig)
    train: LoopConfig = field(default_factory=LoopConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    run_dir: str | None = None  # None: a new folder under runs/
    seed: int = 0
    device: str = "auto"
    backend: str = "auto"  # of the correlation
    profile: ProfileConfig = field(default_factory=ProfileConfig)
    logger: list[str] = field(default_factory=list)  # besides TensorBoard
    hooks: list[str] = field(default_factory=list)  # the user's own
    checkpoint: str | None = None  # to start from; it also sets the model
    follows: str | None = None  # the recipe whose checkpoint this one is meant to start from
    resume: str | None = None  # a run directory, or "auto": run_dir's run if it has one, else a new one
    trust_code: bool = False  # whether to import code that only `checkpoint` or the resumed run names
    speed: SpeedConfig = field(default_factory=SpeedConfig)
    extra: dict[str, Any] = field(default_factory=dict)  # the user's own keys, such as `+note=text`

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, "seed", "from 0 to 2^32 - 1", self.seed)
        require_choice("backend", self.backend, BACKENDS)
        for name in self.logger:
            require_choice("logger", name, LOGGERS)
        if self.resume == "auto" and self.run_dir is None:
            raise FlowtrainError(
                "resume=auto needs run_dir=DIR, so that the same command finds its run again"
            )
        if isinstance(self.data, DataConfig):
            self.data.refuse_unused_keys(self.validation.data)
            if self.data.generator.size is None:
                self.data.generator.size = list(self.augment.crop)
