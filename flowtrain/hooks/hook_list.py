"""Pass each event on to all of a run's hooks."""

from contextlib import ExitStack
from typing import Any

from flowtrain.data.sample import Frame
from flowtrain.hooks.base import Hook, Progress
from flowtrain.hooks.user import try_hook
from flowtrain.profiling.records import EpochRecord


class HookList(Hook):
    """An error in a required hook stops the run. An optional hook that fails is closed, with a warning."""

    def __init__(self, required: list[Hook], optional: list[Hook]) -> None:
        self._required, self._optional = required, optional

    def before_training(self) -> None:
        self._call("before_training")

    def on_starting_scores(self, scores: dict[str, float], validated_on: str) -> None:
        self._call("on_starting_scores", scores, validated_on)

    def after_step(self, step: int) -> None:
        self._call("after_step", step)

    def on_progress(self, progress: Progress) -> None:
        self._call("on_progress", progress)

    def on_pictures(self, step: int, pictures: dict[str, Frame]) -> None:
        self._call("on_pictures", step, pictures)

    def before_checkpoint(self, step: int) -> None:
        self._call("before_checkpoint", step)

    def after_epoch(self, record: EpochRecord) -> None:
        self._call("after_epoch", record)

    def close(self) -> None:
        with ExitStack() as closing:  # in reverse order, and all of them even if one fails
            for hook in self._optional:
                closing.callback(try_hook, hook, "close")
            for hook in self._required:  # The progress bar ends its line before a logger prints.
                closing.callback(hook.close)

    def _call(self, method: str, *arguments: Any) -> None:
        for hook in self._required:
            getattr(hook, method)(*arguments)
        for hook in list(self._optional):
            if not try_hook(hook, method, *arguments):
                self._optional = [other for other in self._optional if other is not hook]
                try_hook(hook, "close")
