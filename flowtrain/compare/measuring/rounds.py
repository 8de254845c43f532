"""Plan and time one round, in which a new process of each side takes turns with the other."""

import json
import math
import os
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from flowtrain.compare.analysis.samples import Round, Step, samples_of
from flowtrain.compare.processes.programs import OwnTraining, Script
from flowtrain.compare.processes.watched import ScriptEndedError, WatchedProcess
from flowtrain.compare.project.sides import Side
from flowtrain.profiling.phases import SET_APART

_USUAL_STEPS = 20  # enough to see what happens on every tenth step, or at the default log_every
_SECONDS_A_SIDE = 4.0  # about what two processes take to start
_MOST_STEPS = 1000
_WARMUP_SECONDS, _FEWEST_WARMUP_STEPS, _MOST_WARMUP_STEPS = 0.2, 2, 50
# A turn must outweigh waking up. On a GPU it also ends with a wait, which breaks the host's lead.
_TURN_SECONDS = {"cpu": 0.02, "cuda": 0.25}


class Plan(NamedTuple):
    """What each side does in a round. Its first step comes before all this, and is never timed."""

    warmup_steps: int
    turns: int
    steps_a_turn: int


def choose_steps(step_seconds: float, seconds_left: float) -> int:
    """A round needs enough steps to outweigh a process's start, and few enough to leave time for eight."""
    wanted = min(_MOST_STEPS, _USUAL_STEPS * math.ceil(_SECONDS_A_SIDE / (_USUAL_STEPS * step_seconds)))
    affordable = int(seconds_left / (8 * 2 * step_seconds)) - _FEWEST_WARMUP_STEPS - 1
    affordable = max(affordable, int(_SECONDS_A_SIDE / step_seconds))  # fewer would save little
    unit = _USUAL_STEPS if affordable >= _USUAL_STEPS else 10 if affordable >= 10 else 2  # even, for ABBA
    return max(2, min(wanted, affordable // unit * unit))


def warmup_steps(step_seconds: float, script_steps: float) -> int:
    wanted = min(_MOST_WARMUP_STEPS, _WARMUP_SECONDS / step_seconds, script_steps / 10)
    return max(_FEWEST_WARMUP_STEPS, int(wanted))


def plan_round(step_seconds: float, device: str, steps: int, script_steps: float) -> Plan:
    """Each side gets `steps` timed steps, or as many as the script has."""
    warmup = warmup_steps(step_seconds, script_steps)
    steps = int(min(steps, script_steps - 1 - warmup))
    wanted = _TURN_SECONDS[device.partition(":")[0]] / step_seconds
    length = max([1, *(n for n in range(1, steps // 4 + 1) if steps % n == 0 and n < wanted + 1)])
    return Plan(warmup, steps // length, length)


def turns(count: int) -> Iterator[int]:
    """Yields each side's index `count` times, in random blocks of ABBA or BAAB, which cancel a drift."""
    for turn in range(count):
        if turn % 2 == 0:
            first = random.SystemRandom().randrange(2)
        yield from (first, 1 - first) if turn % 2 == 0 else (1 - first, first)


def any_core() -> int:
    return random.SystemRandom().choice(sorted(os.sched_getaffinity(0)))


def time_steps(
    program: Script, sides: Sequence[Side], plan: Plan, announced_phases: bool, threads_sleep: bool
) -> Round:
    """With `threads_sleep`, idle threads sleep where they would spin."""
    chance, core, steps = random.Random(), any_core(), 1 + plan.warmup_steps + plan.turns * plan.steps_a_turn
    defaults = {"PYTHONHASHSEED": str(chance.randrange(2**32))}
    defaults |= {"OMP_WAIT_POLICY": "PASSIVE"} if threads_sleep else {}
    with ExitStack() as stack:
        processes = {
            index: stack.enter_context(program.start(sides[index], steps, defaults=defaults, core=core))
            for index in chance.sample((0, 1), 2)
        }
        for process in processes.values():
            process.wait_for_the_first_step()
        for index in turns(plan.warmup_steps - 1):
            processes[index].take_steps(1)
        for process in processes.values():
            process.ask("settle", steadies_heap=True, announced_phases=announced_phases)
        for process in processes.values():
            process.take_steps(1)
        waited = [_hindered_seconds(processes[index]) for index in (0, 1)]
        order = list(turns(plan.turns))
        timed: tuple[list[Step], list[Step]] = [], []
        for index in order:
            timed[index].extend(processes[index].take_steps(plan.steps_a_turn))
        a, b = (samples_of(timed[index], processes[index].peak_memory()) for index in (0, 1))
        waits = [_hindered_seconds(processes[index]) - waited[index] for index in (0, 1)]
    queued = max(0.0, min(waits[0] / sum(a.seconds), waits[1] / sum(b.seconds)))
    return Round("".join("AB"[index] for index in order), a, b, plan.warmup_steps + 2, queued, threads_sleep)


def _hindered_seconds(process: WatchedProcess) -> float:
    """How long it has waited for a core behind other programs. A real run waits for its own workers too."""
    return process.queued_seconds - process.own_load_seconds()


def time_epochs(program: OwnTraining, sides: Sequence[Side], lengths: Sequence[int], first: int) -> Round:
    """Times each side's first epoch, as its own run records it and without the warm-up."""
    found = {}
    for index in (first, 1 - first):
        with program.start(sides[index], None) as process:
            process.wait_for_the_first_step()
            with suppress(ScriptEndedError):  # the run may have only one epoch
                process.take_steps(lengths[index])  # into the next, so that this one's record is written
            record = json.loads((program.run_dir(sides[index]) / "epochs.jsonl").read_text().splitlines()[0])
        phases = {name: time for name, time in record["phase_seconds"].items() if name not in SET_APART}
        record["peak_memory_bytes"] += record["worker_memory_bytes"]
        record |= {"seconds": sum(phases.values()), "phase_seconds": phases}
        found[index] = samples_of([record], record)
    return Round("BA" if first else "AB", found[0], found[1])
