"""The untimed trial: records the tensors of its first steps, and profiles later ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from torch.profiler import ProfilerActivity, profile, record_function

from .recording import Recording

if TYPE_CHECKING:
    from flowtrain.training.loop import Loop


class Inspection:
    def __init__(self, loop: "Loop", job: dict[str, Any]) -> None:
        self._loop = loop
        self._recording = Recording(loop, job["recorded_steps"], job["reference"], job["nudge"])
        self._profiler: profile | None = None
        self._begin_step, self._begin_phase = loop.clock.step, loop.clock.phase
        loop.clock.step, loop.clock.phase = self._step, self._phase  # type: ignore[method-assign, assignment]

    def commands(self) -> dict[str, Callable[..., Any]]:
        return {
            "save_tensors": self._recording.save,
            "hashes": self._recording.hashes,
            "start_profile": self._start_profile,
            "save_profile": self._save_profile,
        }

    @contextmanager
    def _step(self) -> Iterator[None]:
        with self._begin_step(), record_function("step"):
            yield

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        if name == "optimizer":
            self._recording.before_update()
        with self._begin_phase(name), record_function(f"phase: {name}"):
            yield

    def _start_profile(self) -> None:
        on_gpu = next(self._loop.trainer.model.parameters()).is_cuda
        activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if on_gpu else [])]
        self._profiler = profile(activities=activities, record_shapes=True, profile_memory=True)
        self._profiler.start()

    def _save_profile(self, path: str) -> list[int]:
        """Returns the network's pyramid levels, to read the trace with."""
        assert self._profiler is not None
        self._profiler.stop()
        self._profiler.export_chrome_trace(path)

        return self._loop.trainer.model.levels(*self._loop.config.augment.crop)
