"""Records scripts' first steps, each in a fork of this process, so that torch is imported only once.

Each line of its input is a JSON list of a folder that holds train.py, and fields of the watcher's job.
It answers with the fork's exit status.
"""

import gc
import json
import os
import runpy
import sys

import torch

from flowtrain.compare.watcher.protocol import Job
from flowtrain.compare.watcher.recording.recorder import Recorder
from flowtrain.compare.watcher.steps import Listener, StepFinder


class EndOnceRecorded(Listener):
    def __init__(self, recorder):
        self.recorder = recorder

    def after_step(self):
        if not self.recorder.is_active:
            os._exit(0)


def record(folder, fields):
    os.chdir(folder)
    sys.path.insert(0, folder)
    recorder = Recorder(Job(folder=folder, original=folder, copy=folder, shared=[], port=0, **fields))
    StepFinder([recorder, EndOnceRecorded(recorder)])
    torch.manual_seed(0)
    runpy.run_path("train.py")


if __name__ == "__main__":
    torch.optim.Adam([torch.ones(1)])  # it imports much of torch
    gc.collect()
    gc.freeze()  # the recorder looks through all objects that the collector tracks
    for line in sys.stdin:
        if not os.fork():
            record(*json.loads(line))
            os._exit(1)
        print(os.wait()[1], flush=True)
