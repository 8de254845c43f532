"""Measurements with known values."""

import json

import yaml

from flowtrain.compare.analysis.samples import Round, Samples, take_rounds
from flowtrain.compare.analysis.statistics import CONFIDENCE, MARGIN, decide


def a_round(a, b, phase="forward"):
    """Of steps that took these seconds, 0.5 of them in backward."""

    def samples(seconds):
        phases = {phase: [time - 0.5 for time in seconds], "backward": [0.5] * len(seconds)}
        return Samples(list(seconds), list(seconds), phases, 2**30, None)

    return Round("AB", samples(a), samples(b))


def verdict_of(change):
    return decide(change, MARGIN)


def until_settled(rounds, is_settled=None, confidence=CONFIDENCE):
    """Those of the rounds that a comparison with no budget would take."""
    is_settled = is_settled or (lambda change: verdict_of(change) != "inconclusive")
    return take_rounds(rounds, is_settled, lambda *_: True, confidence)


def an_epoch(number, steps=100, loss=1.0, longest=None, **seconds):
    """`seconds` are the phases' in the whole epoch."""
    phases = {"data_wait": 10.0, "forward": 30.0, "backward": 60.0, "other": 0.0}
    phases |= {"validation": 0.0, "checkpoint": 0.0, "warmup": 0.0, "compilation": 0.0} | seconds
    mean = sum(phases[name] for name in ("data_wait", "forward", "backward", "other")) / steps
    usual = mean if longest is None else 0.9 * mean
    return {
        "format_version": 1,
        "epoch": number,
        "step": 100 * (number - 1) + steps,
        "steps": steps,
        "wall_seconds": sum(phases.values()),
        "cpu_seconds": 2 * sum(phases.values()),
        "peak_memory_bytes": 2**30,
        "step_seconds": {"mean": mean, "p50": usual, "p99": usual, "max": longest or usual},
        "phase_seconds": phases,
        "train": {"loss": loss, "epe": 2.0},
        "validation": None,
    }


def write_run(folder, epochs, config=None, **facts):
    folder.mkdir(parents=True)
    (folder / "epochs.jsonl").write_text("".join(json.dumps(epoch) + "\n" for epoch in epochs))
    (folder / "config.yaml").write_text(yaml.safe_dump(config or {"seed": 0}))
    (folder / "run.json").write_text(json.dumps({"format_version": 1, "dirty": False, **facts}))
    return folder
