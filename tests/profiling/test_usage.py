import subprocess
import sys

import torch

from flowtrain.profiling.usage import UsageMeter

BURN = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ninput()"


def test_a_workers_cpu_time_counts_while_it_lives_and_not_again_when_it_ends():
    meter = UsageMeter(torch.device("cpu"))
    with subprocess.Popen(
        [sys.executable, "-c", BURN], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as worker:
        worker.stdout.readline()
        alive = meter.read()
        worker.communicate(b"\n")
    assert alive.cpu_seconds >= alive.worker_cpu_seconds >= 0.25
    assert alive.worker_memory_bytes > 0
    assert alive.peak_device_memory_bytes is None
    assert meter.read().worker_cpu_seconds < alive.worker_cpu_seconds


def test_the_memory_that_graphs_keep_counts_although_a_replay_allocates_nothing(monkeypatch):
    segments = [
        {"device": device, "segment_pool_id": pool, "total_size": 1000, "allocated_size": 100}
        for device, pool in ((0, (0, 0)), (0, (0, 1)), (1, (0, 1)))
    ]
    answers = {"memory_allocated": 200, "max_memory_allocated": 250, "memory_snapshot": segments}
    for name, answer in (answers | {"reset_peak_memory_stats": None}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert UsageMeter(torch.device("cuda", 0)).read().peak_device_memory_bytes == 200 + 900
