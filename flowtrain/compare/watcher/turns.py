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
from collections import Counter
from contextlib import suppress
from typing import Any

import torch

from .clock import Clock
from .cores import on_core, run_up
from .coverage import FilesUsed
from .guard.calls import Guard
from .heap import Heap
from .profiling import Profile
from .protocol import Channel, Job, at_socket_in
from .recording.recorder import Recorder
from .seeds import own_seed
from .steps import Listener, StepFinder, own_rank

_MOST_PASSES_WITH_NO_STEP = 2000


class Watcher(Listener):
    """Only rank 0 talks to flowtrain. The other ranks wait for it, and are frozen with it."""

    def __init__(self, job: Job, guard: Guard, files: FilesUsed | None) -> None:
        self._job, self._guard, self._files = job, guard, files
        self._channel: Channel | None = None
        self._clock: Clock | None = None
        self._profile: Profile | None = None
        self._phase, self._steps, self._turn_steps, self._passes = "other", 0, 0, 0
        self._takes_announcements = self._has_announced = False
        self._last_sign_of_life = time.monotonic()
        self._heap, self._is_heap_steady = Heap(), False
        if job.keeps_heap:
            self._heap.stop_shrinking()
        self._recorder = Recorder(job) if job.recording else None
        self._batches: Counter[int | None] = Counter()  # by the length of their loader
        StepFinder([self._recorder, self] if self._recorder else [self])
        with on_core(job.core):  # so that both sides take their memory from one NUMA node
            pass
        torch.manual_seed(own_seed())
        sys.addaudithook(self._hear)
        os.register_at_fork(after_in_child=self._drop_the_channel)
        if files and job.trace_calls:
            sys.settrace(files.note_call)

    def on_phase(self, phase: str) -> None:
        if not self._takes_announcements:
            self._enter(phase)
        # A long validation is no hang.
        if self._clock and time.monotonic() > self._last_sign_of_life + 0.5:
            self._send("alive")

    def on_batch(self, batch: Any, batches_per_epoch: int | None) -> None:
        self._batches[batches_per_epoch] += bool(self._steps)  # the first step may read ahead

    def before_backward(self, losses: Any) -> None:
        self._guard.policy.begin_training()
        self._passes += 1
        if self._passes == _MOST_PASSES_WITH_NO_STEP and not self._steps:
            with open(f"{self._job.folder}/no-optimizer", "w"):
                os._exit(2)

    def after_step(self) -> None:
        self._guard.policy.begin_training()
        self._steps += 1
        ends_the_turn = self._clock and self._clock.end_step() == self._turn_steps
        if self._profile:
            self._profile.end_step()
        if self._channel is None and own_rank() == 0:
            self._connect()
            self._wait_for_a_turn(os.getpid())
        elif self._clock and ends_the_turn:
            self._wait_for_a_turn({"queued": self._clock.queued_seconds(), "steps": self._clock.read()})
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
        elif event == "flowtrain.batch" and self._recorder:
            self._recorder.add_batch("announced", arguments[0])

    def _connect(self) -> None:
        connection = socket.socket(socket.AF_UNIX)
        at_socket_in(self._job.folder, connection.connect)
        self._channel = Channel(connection, None)
        atexit.register(self._say_goodbye)

    def _wait_for_a_turn(self, result: Any) -> None:
        """Sends the result of the last turn, and then answers requests until one asks for steps."""
        self._clock, is_recording = None, bool(self._recorder and self._recorder.is_active)
        if self._job.trace_calls and not is_recording:
            sys.settrace(None)
        self._send({"result": result, "is_recording": is_recording})
        while (message := self._receive())["request"] != "steps":
            self._send({"result": getattr(self, f"_do_{message.pop('request')}")(**message)})
        if self._is_heap_steady:
            self._heap.shuffle()
        run_up(self._job.core)
        for group in message["groups"]:  # only now, or loader workers would get time that is not counted
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGCONT)
        self._turn_steps, self._last_sign_of_life = message["count"], time.monotonic()
        self._clock = Clock(self._phase)

    def _say_goodbye(self) -> None:
        """Waits, so that flowtrain can stop a shell wrapper from going on to its next line."""
        if self._channel:
            sys.stdout.flush()
            self._send({"steps": self._clock.read() if self._clock else [], "ends": True})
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
        except (EOFError, ConnectionError):
            os._exit(2)

    def _drop_the_channel(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel, self._clock, self._profile = None, None, None

    # What flowtrain may ask between turns.

    def _do_describe(self) -> dict[str, Any]:
        gpu = {"name": torch.cuda.get_device_name()} if torch.cuda.is_initialized() else None
        ranks = torch.distributed.get_world_size() if own_rank(None) is not None else 1
        # The loader that is read most often says how long an epoch is.
        [(length, count)] = self._batches.most_common(1) or [(None, 0)]
        batches_a_step = max(1, round(count / max(1, self._steps - 1)))
        facts = {
            "prefix": sys.prefix,
            "arguments": sys.argv[1:],
            "path": [os.path.abspath(folder) for folder in sys.path],
            "device": f"cuda:{torch.cuda.current_device()}" if gpu else "cpu",
            "versions": {"python": platform.python_version(), "torch": str(torch.__version__)},
            "hardware": {"threads": torch.get_num_threads(), "ranks": ranks, "gpu": gpu},
            "steps_per_epoch": length and -(-length // batches_a_step),
            "announces_phases": self._has_announced,
        }
        if self._recorder and self._files:
            self._recorder.reads_batches = False  # hashing them would show in the profile that follows
            facts |= {"batches": self._recorder.batch_digests, **self._files.describe()}
        return facts

    def _do_settle(self, steadies_heap: bool, announced_phases: bool) -> None:
        """Gets ready for steps that count. With `announced_phases`, the script names its own phases."""
        self._takes_announcements = announced_phases
        gc.collect()  # the first full collection takes several steps' time, and any edit can move it
        if torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()  # leaves out the warm-up's autotuning
        elif steadies_heap:
            self._heap.reserve()
            self._is_heap_steady = True

    def _do_peak_memory(self) -> dict[str, Any]:
        on_device = _peak_device_bytes() if torch.cuda.is_initialized() else None
        return {"peak_memory_bytes": self._heap.peak_bytes(), "peak_device_memory_bytes": on_device}

    def _do_start_profile(self, with_modules: bool) -> None:
        self._profile = Profile(with_modules)

    def _do_save_profile(self, path: str) -> list[str]:
        profile, self._profile = self._profile, None
        assert profile is not None
        return profile.save(path)

    def _do_probe_correlation(self, calls: list[dict[str, Any]], backend: str) -> None:
        assert self._recorder is not None
        self._recorder.probe_correlation(calls, backend)


def _peak_device_bytes() -> int:
    """A CUDA graph's replay allocates nothing, so torch's peak leaves out the scratch that graphs keep."""
    scratch = sum(
        segment["total_size"] - segment["allocated_size"]
        for segment in torch.cuda.memory_snapshot()
        if segment["device"] == torch.cuda.current_device() and any(segment.get("segment_pool_id", ()))
    )
    return max(torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated() + scratch)
