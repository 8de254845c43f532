"""Time on a GPU, by its own events."""

import statistics
from collections.abc import Callable, Sequence

import torch

Job = Callable[[], object]


def device_seconds(job: Job, repeats: int = 3) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        job()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return statistics.median(times)


def replay_seconds(jobs: Sequence[Job], repeats: int = 9) -> float:
    """The mean of the jobs' times. Replaying them as a graph leaves out the host's part."""
    jobs[0]()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for job in jobs:
            job()
    graph.replay()
    return device_seconds(graph.replay, repeats) / len(jobs)
