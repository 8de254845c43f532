"""Decoding, the network and writing run side by side, and stop cleanly."""

import errno
import itertools
import os
import signal
import threading
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest
import torch

from flowtrain import FlowtrainError, read_flow, write_flow
from flowtrain.data.io.images import read_stored
from flowtrain.data.io.sequences import READS_AHEAD, ImageSequence, Video, read_ahead
from flowtrain.evaluation.prediction import OutputConfig, Prediction
from flowtrain.evaluation.write_queue import PAIRS_IN_WRITING, WriteQueue
from tests.helpers import write_frame

FRAMES = 20
PATIENCE_SECONDS = 20  # only a failing test waits so long


class Job:
    """Frame N is grey level 10 N, and the flow of pair N is N everywhere."""

    def __init__(self, folder):
        self.output, self.computed, self.counted = folder / "out", 0, 0
        self.frames = [
            write_frame(folder / f"{n}.png", np.full((16, 16, 3), 10 * n, np.uint8)) for n in range(FRAMES)
        ]

    def run(self, in_network=lambda pair, flow: None, **config):
        def predict(first, _):
            flow = torch.full((16, 16, 2), first[0, 0, 0] / 10)
            in_network(self.computed, flow)
            self.computed += 1
            return flow

        def advance():
            assert (self.output / f"{self.counted}.flo").exists()
            self.counted += 1

        return Prediction(ImageSequence(self.frames), OutputConfig(output=str(self.output), **config)).run(
            predict, advance
        )

    def assert_wrote(self, pairs, *others):
        """With pictures=video."""
        names = {"0_colour.mp4", *(f"{n}.flo" for n in range(pairs)), *others}
        assert {path.name for path in self.output.iterdir()} == names
        assert [read_flow(self.output / f"{n}.flo")[0].mean() for n in range(pairs)] == list(range(pairs))
        assert len(list(Video(self.output / "0_colour.mp4").frames())) == self.counted == pairs


@pytest.fixture
def job(tmp_path):
    yield Job(tmp_path)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("flowtrain-")]


def before_each_write(monkeypatch, action):
    def write(path, flow):
        action(int(path.stem))
        write_flow(path, flow)

    monkeypatch.setattr("flowtrain.evaluation.prediction.write_flow", write)


def test_decoding_the_network_and_writing_overlap(job, monkeypatch):
    all_three = threading.Barrier(3, timeout=PATIENCE_SECONDS)

    def read(path):
        if path.stem == "3":
            all_three.wait()
        return read_stored(path)

    monkeypatch.setattr("flowtrain.data.io.sequences.read_stored", read)
    before_each_write(monkeypatch, lambda pair: pair == 0 and all_three.wait())
    assert job.run(lambda pair, _: pair == 1 and all_three.wait(), pictures="video") == FRAMES - 1
    job.assert_wrote(FRAMES - 1)


def test_only_a_few_frames_are_read_ahead():
    asked = itertools.count()
    results = read_ahead(int, asked, threads=2)
    assert list(itertools.islice(results, 10)) == list(range(10))
    results.close()
    assert next(asked) == 10 + READS_AHEAD


def test_the_network_waits_for_a_slow_disk():
    class DoneOnlyIfAwaited(Future):
        def result(self):
            awaited.append(self)

    awaited, counted = [], []
    queue, writes = WriteQueue(lambda: counted.append(len(awaited))), []
    for _ in range(10):
        writes.append(DoneOnlyIfAwaited())
        queue.add_pair(writes[-1:])
        assert awaited == writes[:-PAIRS_IN_WRITING]
    queue.close()
    assert counted == list(range(1, 11))


def test_the_pairs_before_a_bad_frame_are_written(job):
    job.frames[6].write_bytes(b"no picture")
    with pytest.raises(FlowtrainError, match=r"6\.png: truncated or damaged"):
        job.run(pictures="video")
    job.assert_wrote(5)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_flow_that_is_not_finite_is_not_written(job, value):
    with pytest.raises(FlowtrainError, match="pair 3 is not finite"):
        job.run(lambda pair, flow: pair == 3 and flow[5, 7, 1].fill_(value), pictures="video")
    job.assert_wrote(3)


def test_a_file_that_appears_meanwhile_is_kept(job):
    with pytest.raises(FlowtrainError, match=r"3\.flo: exists"):
        job.run(lambda pair, _: pair == 2 and (job.output / "3.flo").write_text("kept"), pictures="video")
    job.assert_wrote(3, "3.flo")
    assert (job.output / "3.flo").read_text() == "kept"


@pytest.mark.parametrize("later_bad_frames", [[], [5]])
def test_a_full_disk_stops_the_network_and_names_the_first_file(job, monkeypatch, later_bad_frames):
    writing = threading.local()

    def fsync(_):
        if writing.pair >= 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    before_each_write(monkeypatch, lambda pair: setattr(writing, "pair", pair))
    monkeypatch.setattr(os, "fsync", fsync)
    for number in later_bad_frames:
        job.frames[number].write_bytes(b"no picture")
    with pytest.raises(FlowtrainError, match=r"2\.flo: cannot be written: No space"):
        job.run(pictures="none")
    assert (sorted(path.name for path in job.output.iterdir()), job.counted) == (["0.flo", "1.flo"], 2)
    assert job.computed <= 3 + PAIRS_IN_WRITING


def test_a_video_that_cannot_be_made_costs_no_other_file(job, monkeypatch):
    for path in job.frames:
        write_frame(path, np.zeros((2, 8192, 3), np.uint8))  # too wide for the codec
    prediction = Prediction(ImageSequence(job.frames), OutputConfig(output=str(job.output), pictures="video"))
    with pytest.raises(FlowtrainError, match="cannot be encoded"):
        prediction.run(lambda *_: torch.zeros(2, 8192, 2), lambda: None)
    assert not list(job.output.iterdir())


def test_a_full_disk_under_the_video_is_named(job, monkeypatch):
    opens = Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, *a: opens(Path("/dev/full") if path.suffix == ".mp4" else path, *a)
    )
    with pytest.raises(FlowtrainError, match=r"colour\.mp4: cannot be written: No space"):
        job.run(pictures="video")


def test_ctrl_c_finishes_the_pairs_that_are_being_written(job, monkeypatch):
    interrupted = threading.Event()

    def interrupt(pair, _):
        if pair == 3:
            interrupted.set()
            signal.default_int_handler(signal.SIGINT, None)

    before_each_write(monkeypatch, lambda _: interrupted.wait(PATIENCE_SECONDS))
    with pytest.raises(KeyboardInterrupt):
        job.run(interrupt, pictures="video")
    job.assert_wrote(3)


def test_a_flow_and_a_picture_never_share_a_name(tmp_path):
    sequence = ImageSequence([tmp_path / name for name in ("a.png", "a_colour.png", "b.png")])
    with pytest.raises(FlowtrainError, match=r"a_colour\.png: would be both"):
        Prediction(sequence, OutputConfig(output=str(tmp_path / "out"), format="png"))
