"""Hold the script at the end of a step until its next turn, and answer flowtrain meanwhile."""

from __future__ import annotations

import atexit
import gc
import os
import platform
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import Any

import torch

from .batches import EpochLength
from .channel import Channel, at_socket_in
from .clock import Clock
from .cores import on_core, run_up
from .coverage import FilesUsed
from .guard import Guard
from .heap import Heap
from .job import Job
from .profiling import Profile
from .recording import Recording
from .seeds import own_seed
from .steps import Listener, Steps
from .tensors import own_rank

_MOST_PASSES_WITH_NO_STEP = 2000


class Session(Listener):
    """Only rank 0 talks to flowtrain. The other ranks wait for it, and are frozen with it."""

    def __init__(self, job: Job, guard: Guard, files: FilesUsed | None) -> None:
        self._job, self._guard, self._files = job, guard, files
        self._channel: Channel | None = None
        self._clock: Clock | None = None
        self._profile: Profile | None = None
        self._phase, self._turn_steps, self._passes = "other", 0, 0
        self._takes_announcements, self._has_announced = job.announced_phases, False
        self._last_sign_of_life = time.monotonic()
        self._heap, self._is_heap_steady = Heap(), False
        if job.keeps_heap:
            self._heap.stop_shrinking()
        self._recording = Recording(job) if job.records else None
        self._epoch = EpochLength()
        Steps().listeners += [self._epoch, *filter(None, [self._recording]), self]
        with on_core(job.core):  # so that both sides take their memory from one NUMA node
            pass
        torch.manual_seed(own_seed())
        sys.addaudithook(self._hear)
        os.register_at_fork(after_in_child=self._drop_the_channel)
        if files:
            files.watch_calls()

    def on_phase(self, phase: str) -> None:
        if not self._takes_announcements:
            self._enter(phase)
        # A long validation is no hang.
        if self._clock and time.monotonic() > self._last_sign_of_life + 0.5:
            self._send("alive")

    def before_backward(self, losses: Any) -> None:
        self._guard.diversions.begin_training()
        self._passes += 1
        if self._passes == _MOST_PASSES_WITH_NO_STEP and self._channel is None:
            with open(f"{self._job.folder}/no-optimizer", "w"):
                os._exit(2)

    def after_step(self) -> None:
        self._guard.diversions.begin_training()
        self._passes = _MOST_PASSES_WITH_NO_STEP
        if self._channel is None and own_rank() == 0:
            self._connect()
            self._wait_for_a_turn({"process": os.getpid(), "prefix": sys.prefix, "arguments": sys.argv})
        elif self._clock and self._clock.end_step() == self._turn_steps:
            if self._profile:
                self._profile.end_step()
            self._wait_for_a_turn({"queued": self._clock.queued_seconds(), "steps": self._clock.read()})
        elif self._profile:
            self._profile.end_step()
        if self._profile:
            self._profile.begin_step(self._phase)

    def _enter(self, phase: str) -> None:
        self._phase = phase
        if self._clock:
            self._clock.enter(phase)
        if self._profile:
            self._profile.enter(phase)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "flowtrain.phase":
            self._has_announced = True
            if self._takes_announcements:
                self._enter(str(arguments[0]))
        elif event == "flowtrain.batch" and self._recording:
            self._recording.on_announced_batch(arguments[0])

    def _connect(self) -> None:
        connection = socket.socket(socket.AF_UNIX)
        at_socket_in(self._job.folder, connection.connect)
        self._channel = Channel(connection)
        atexit.register(self._say_goodbye)

    def _wait_for_a_turn(self, result: dict[str, Any]) -> None:
        self._clock = None
        self._send(result | {"is_recording": bool(self._recording and self._recording.is_active)})
        while (command := self._receive())["do"] != "steps":
            self._send({"result": getattr(self, f"_do_{command.pop('do')}")(**command)})
        if self._is_heap_steady:
            self._heap.shuffle()
        run_up(self._job.core)
        for group in command["groups"]:  # only now, or loader workers would get time that is not counted
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGCONT)
        self._turn_steps, self._last_sign_of_life = command["count"], time.monotonic()
        self._clock = Clock(self._phase)

    def _say_goodbye(self) -> None:
        """Waits, so that flowtrain can stop a shell wrapper from going on to its next line."""
        if self._channel:
            sys.stdout.flush()
            self._send(
                {"steps": self._clock.read() if self._clock else [], "usage": self._do_usage(), "ends": True}
            )
            self._receive()

    def _send(self, message: Any) -> None:
        self._last_sign_of_life = time.monotonic()
        with suppress(OSError):
            if self._channel:
                self._channel.send(message)

    def _receive(self) -> Any:
        assert self._channel is not None
        try:
            return self._channel.receive()
        except EOFError:
            os._exit(2)

    def _drop_the_channel(self) -> None:
        if self._channel:
            self._channel.connection.close()
            self._channel, self._clock, self._profile = None, None, None

    # What flowtrain may ask between turns.

    def _do_describe(self) -> dict[str, Any]:
        gpu = torch.cuda.get_device_name() if torch.cuda.is_initialized() else None
        facts = {
            "python": platform.python_version(),
            "path": [os.path.abspath(folder) for folder in sys.path],
            "device": f"cuda:{torch.cuda.current_device()}" if gpu else "cpu",
            "gpu": gpu,
            "threads": torch.get_num_threads(),
            "ranks": torch.distributed.get_world_size() if own_rank(None) is not None else 1,
            "steps_per_epoch": self._epoch.in_steps(),
            "torch": str(torch.__version__),
            "announces_phases": self._has_announced,
        }
        return facts | (self._files.describe() if self._files else {})

    def _do_stop_watching_calls(self) -> None:
        if self._files:
            self._files.stop_watching_calls()

    def _do_batches(self) -> dict[str, str]:
        assert self._recording is not None
        return self._recording.finish_batches()

    def _do_settle(self, steadies_heap: bool) -> None:
        """The first full collection takes as long as several steps, and any edit can move it among them."""
        gc.collect()
        if steadies_heap and not torch.cuda.is_initialized():
            self._heap.reserve()
            self._is_heap_steady = True
        if torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()  # leaves out the warm-up's autotuning

    def _do_usage(self) -> dict[str, Any]:
        on_device = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else None
        peak = self._heap.peak_bytes()
        return {"peak_memory_bytes": peak, "peak_device_memory_bytes": on_device}

    def _do_take_announcements(self) -> None:
        self._takes_announcements = True

    def _do_start_profile(self, with_modules: bool) -> None:
        self._profile = Profile(with_modules)

    def _do_save_profile(self, path: str) -> list[str]:
        profile, self._profile = self._profile, None
        assert profile is not None
        return profile.save(path)

    def _do_probe_correlation(self, calls: list[dict[str, Any]], backend: str) -> None:
        assert self._recording is not None
        self._recording.probe_correlation(calls, backend)
