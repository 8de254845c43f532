"""cProfile: the time in each Python function of the training process."""

import cProfile
import pstats
from pathlib import Path

from flowtrain.columns import align
from flowtrain.profiling.tools.base import Tool

_ROWS = 15


class PythonCalls(Tool):
    def __init__(self) -> None:
        self._profiler = cProfile.Profile()

    def start(self) -> None:
        self._profiler.enable()

    def stop(self) -> None:
        self._profiler.disable()

    def report(self, folder: Path, steps: int) -> str:
        path = folder / "python.pstats"
        self._profiler.dump_stats(path)
        # Not get_stats_profile, which merges the functions that share a name.
        functions = vars(pstats.Stats(self._profiler))["stats"]
        rows = [["calls, a step", "own ms", "with callees", "function"]]
        for key in sorted(functions, key=lambda key: -functions[key][2])[:_ROWS]:
            (file, line, name), (_, calls, own, whole, _) = key, functions[key]
            place = f" ({'/'.join(Path(file).parts[-2:])}:{line})" if line else ""
            rows.append(
                [
                    f"{calls / steps:.1f}",
                    *(f"{1000 * time / steps:.2f}" for time in (own, whole)),
                    name + place,
                ]
            )
        return "\n".join([*align(rows, ">>><"), f"pstats and snakeviz open {path}"])
