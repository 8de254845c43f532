"""The progress bar, and each epoch's summary in the terminal."""

import sys
from collections.abc import Iterator
from contextlib import suppress

from tqdm import tqdm

from flowtrain.hooks.base import Hook, Progress
from flowtrain.hooks.data_wait import advise_on_data_wait
from flowtrain.profiling.phases import SET_APART, spoken
from flowtrain.profiling.records import CHANGED_SET, PART_OF_THE_SET, EpochRecord, main_score, score_label
from flowtrain.units import duration


class ConsoleHook(Hook):
    def __init__(self, steps: range, epochs: int, batch_size: int, workers: int) -> None:
        """`steps` are those that the run has still to do, and `epochs` counts all of its epochs."""
        self._workers = workers
        self._steps_done = steps.start
        self._epochs = epochs
        self._batch_size = batch_size
        self._metrics = self._speed = ""
        self._bar = tqdm(
            total=steps.stop,
            initial=steps.start,
            bar_format="{percentage:3.0f}%|{bar}| step {n}/{total}{postfix}, {remaining} left",
            dynamic_ncols=True,
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else 30,  # a log file keeps every redraw
        )

    def on_starting_scores(self, scores: dict[str, float], validated_on: str) -> None:
        with suppress(OSError):
            tqdm.write(f"start, step 0: {_describe(scores, validated_on)}")

    def after_step(self, step: int) -> None:
        state = self._bar.format_dict
        steps_per_second = state["rate"] or (step - self._steps_done) / max(state["elapsed"], 1e-9)
        self._speed = f"{steps_per_second * self._batch_size:.1f} pairs/s"
        self._bar.set_postfix_str(self._metrics + self._speed, refresh=False)
        with suppress(OSError):  # Ctrl-C also ends a `tee` that reads the output, and the run has yet to save
            self._bar.update()

    def on_progress(self, progress: Progress) -> None:
        self._metrics = f"loss {progress.loss:.3f}, " + (f"EPE {progress.epe:.2f}, " if progress.epe else "")
        self._bar.set_postfix_str(self._metrics + self._speed, refresh=False)

    def after_epoch(self, record: EpochRecord) -> None:
        with suppress(OSError):
            tqdm.write(summarize(record, self._epochs))
            if advice := advise_on_data_wait(record, self._workers):
                tqdm.write(f"  {advice}")
            sys.stdout.flush()

    def close(self) -> None:
        with suppress(OSError):
            self._bar.close()


def summarize(record: EpochRecord, epochs: int) -> str:
    scores = f"loss {record.train['loss']:.3f}"
    if record.train["epe"] or record.train["zero_flow_epe"]:  # both are 0 if no pixel had ground truth
        scores += f", EPE {_beside_zero_flow(record.train)}"
    if record.validation:
        scores += f", {_describe(record.validation, record.validated_on)}"
    memory = f"peak memory {record.peak_memory_bytes / 2**20:.0f} MiB"
    if record.peak_device_memory_bytes is not None:
        memory += f" (GPU {record.peak_device_memory_bytes / 2**20:.0f} MiB)"
    steps = "/".join(f"{record.step_seconds[key] * 1000:.0f}" for key in ("p50", "p90", "p99"))
    phases = [
        f"{spoken(name)} {duration(seconds)}"
        for name, seconds in record.phase_seconds.items()
        if seconds or name not in (*SET_APART, "rank_wait")
    ]
    mark = " (interrupted)" if record.interrupted else ""
    return (
        f"epoch {record.epoch}/{epochs}{mark}, step {record.step}: {scores}\n"
        f"  wall {duration(record.wall_seconds)}, CPU {duration(record.cpu_seconds)}, "
        f"{record.pairs_per_second:.1f} pairs/s, step p50/p90/p99 {steps} ms, {memory}\n"
        f"  {', '.join(phases[:5])},\n  {', '.join(phases[5:])}"
    ) + "".join(f"\n  {remark}" for remark in _remarks(record))


def _remarks(record: EpochRecord) -> Iterator[str]:
    if record.skipped_steps:
        yield f"skipped {record.skipped_steps} of {record.steps} steps, whose loss or gradient was not finite"
    if record.skipped_pairs:
        yield f"skipped {len(record.skipped_pairs)} unreadable pair(s)"
    if record.validated_on in (PART_OF_THE_SET, CHANGED_SET):
        yield "this score is of other pairs than the run's earlier ones, so it does not compete for best.pt"
    if slow := record.straggler:
        yield (
            f"rank {slow['rank']} on {slow['host']} is a straggler: the others waited "
            f"{duration(slow['seconds'])} for it, mostly for its {spoken(slow['phase'])}"
        )


def _describe(scores: dict[str, float], validated_on: str | None) -> str:
    return f"{score_label(validated_on, main_score(scores))} {_beside_zero_flow(scores)}"


def _beside_zero_flow(scores: dict[str, float]) -> str:
    name = main_score(scores)
    digits = 2 if name == "epe" else 4
    return f"{scores[name]:.{digits}f} (zero flow {scores[f'zero_flow_{name}']:.{digits}f})"
