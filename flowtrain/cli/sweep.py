"""`flowtrain train -m`: Hydra's sweeper and launcher run the jobs, and a table of their scores closes it."""

import gc
import json
import logging
import math
import shlex
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, cast

from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from flowtrain.atomic import naming_write_errors, write_bytes
from flowtrain.cli.main import messages_above_progress_bars
from flowtrain.cli.signals import Interrupted, stopping_like_ctrl_c
from flowtrain.columns import align
from flowtrain.config.loader import Loader
from flowtrain.config.mistakes import explaining_hydra_errors
from flowtrain.config.quoting import in_quotes, is_sweep, quote_for_sweeper
from flowtrain.errors import DivergedError, FlowtrainError, StoppedError
from flowtrain.paths import user_path
from flowtrain.profiling.records import FORMAT_VERSION, score_label
from flowtrain.training.checkpointing.run_directory import RUNS, holds_a_run, name_by_time
from flowtrain.training.config import RunConfig
from flowtrain.training.distributed.launch import launcher_id
from flowtrain.training.run import train

_RESULTS = "jobs"  # holds a JSON file for each job, since a launcher may run them in other processes
_SWEEP_FILES = (_RESULTS, "multirun.yaml", "optimization_results.yaml")
log = logging.getLogger(__name__)


@dataclass
class JobResult:
    number: int
    arguments: list[str]
    run_dir: str
    status: str = "stopped"  # or finished, diverged, failed
    epe: float | None = None  # of the last validation
    validated_on: str | None = None
    format_version: int = FORMAT_VERSION
    photometric: float | None = None  # in place of `epe`, if the validation pairs have no labels

    @property
    def score(self) -> float | None:
        return self.epe if self.photometric is None else self.photometric

    @property
    def label(self) -> str:
        return score_label(self.validated_on, "epe" if self.photometric is None else "photometric")


def sweep(loader: Loader[RunConfig], arguments: Sequence[str]) -> int:
    if launcher_id():
        raise FlowtrainError("-m cannot run under torchrun, whose ranks would each choose their own jobs")
    arguments = [*quote_for_sweeper(arguments, RunConfig), "hydra.mode=MULTIRUN"]
    config = loader.load_configuration(loader.name, arguments, RunMode.MULTIRUN)
    named = str(cast(Any, OmegaConf.to_container(config))["run_dir"])
    for key in (one.partition("=")[0].lstrip("+") for one in arguments if is_sweep(one)):
        if key in ("run_dir", "hydra.run.dir") or f"${{{key}}}" in named:
            raise FlowtrainError(
                "under -m, run_dir is one folder for all jobs; hydra.sweep.subdir names each job's"
            )
    with _claimed_folder(config) as folder, messages_above_progress_bars("hydra", "hydra_plugins"):
        arguments.append(f"hydra.sweep.dir={in_quotes(str(folder))}")
        try:
            with stopping_like_ctrl_c(), explaining_hydra_errors():
                Hydra(loader.name, loader).multirun(loader.name, _Task(loader, folder), arguments)
        finally:
            files = (folder / _RESULTS).glob("job_*.json")
            if results := [JobResult(**json.loads(file.read_bytes())) for file in files]:
                log.info("\n%s", "\n".join(_table(sorted(results, key=lambda one: one.number))))
    if failed := sum(one.status != "finished" for one in results):
        raise FlowtrainError(f"{failed} of {len(results)} jobs did not finish")
    return 0


@dataclass
class _Task:
    """What Hydra calls for each job. It returns the score, which is infinite for a job that has none."""

    loader: Loader[RunConfig]
    folder: Path

    def __call__(self, composed: DictConfig) -> float:
        hydra = HydraConfig.get()
        job_dir = self.folder / str(hydra.sweep.subdir)
        result = JobResult(
            hydra.job.num, cast(Any, OmegaConf.to_container(hydra.overrides.task)), str(job_dir)
        )
        self._record(result)  # so that a job which is killed still has its row
        try:
            with messages_above_progress_bars():
                config = self.loader.fill(composed)
                run = train(
                    replace(config, run_dir=str(job_dir) if config.resume in (None, "auto") else None)
                )
            result.run_dir, result.status = str(run), "finished"
            for record in map(json.loads, (run / "epochs.jsonl").read_text().splitlines()):
                if scores := record["validation"]:
                    result.epe, result.photometric = scores.get("epe"), scores.get("photometric")
                    result.validated_on = record.get("validated_on")
        except StoppedError as error:
            keys = shlex.join([f"run_dir={self.folder}", "resume=auto"])
            saved = str(error).partition("\nTo go on:")[0]
            print(f"{saved}\nTo go on with the sweep, repeat its command with: {keys}", file=sys.stderr)
            raise Interrupted(error.signal_number) from error  # Hydra would catch an Exception, and go on
        except FlowtrainError as error:
            result.status = "diverged" if isinstance(error, DivergedError) else "failed"
            print(f"error: job {result.number}: {error}", file=sys.stderr)
        except Exception:
            result.status = "failed"
            traceback.print_exc()
        finally:
            self._record(result)
            with suppress(OSError):
                job_dir.rmdir()  # if it holds nothing but Hydra has made it
            gc.collect()  # the next job needs this one's device memory
        return math.inf if result.score is None or math.isnan(result.score) else result.score

    def _record(self, result: JobResult) -> None:
        text = json.dumps(asdict(result), indent=2) + "\n"
        write_bytes(self.folder / _RESULTS / f"job_{result.number}.json", text.encode())


@contextmanager
def _claimed_folder(config: DictConfig) -> Iterator[Path]:
    """No two sweeps share a folder, and one that starts no job leaves none."""
    with explaining_hydra_errors():
        given, goes_on = config.hydra.sweep.dir or config.run_dir, config.resume == "auto"
    if goes_on and not given:
        raise FlowtrainError("resume=auto needs run_dir=DIR, so that the same command finds its jobs again")
    stem = user_path(str(given)) if given else RUNS / name_by_time()
    for folder in (Path(f"{stem}_{number}") if number > 1 else stem for number in count(1)):
        is_taken = holds_a_run(folder) or any((folder / name).exists() for name in _SWEEP_FILES)
        new = [one for one in (folder / _RESULTS, folder, *folder.parents) if not one.exists()]
        if goes_on and any(folder.glob(f"{_RESULTS}/job_*.json")):
            break
        with naming_write_errors(folder), suppress(FileExistsError):  # another sweep has just taken it
            if not is_taken:
                (folder / _RESULTS).mkdir(parents=True)
                break
        if given:
            raise FlowtrainError(
                f"{folder} already holds a run or a sweep, which is never overwritten; "
                "choose another run_dir, or add resume=auto to go on with a sweep"
            )
    try:
        yield folder
    finally:
        with suppress(OSError):
            if new and not any((folder / _RESULTS).iterdir()):
                (folder / "multirun.yaml").unlink(missing_ok=True)
                for one in new:
                    one.rmdir()


def _table(results: list[JobResult]) -> list[str]:
    shared = set.intersection(*(set(one.arguments) for one in results))
    labels = {one.label for one in results if one.score is not None}
    rows = [["job", "arguments", min(labels) if len(labels) == 1 else "score", "run directory"]]
    for one in results:
        score = one.status if one.status != "finished" else "not validated"
        if one.score is not None:
            score = f"{one.score:.{3 if one.photometric is None else 4}f}" + (
                f" ({one.label})" if len(labels) > 1 else ""
            )
        own = " ".join(argument for argument in one.arguments if argument not in shared)
        rows.append([str(one.number), own, score, one.run_dir if Path(one.run_dir).exists() else ""])
    lines = align(rows, "><><")
    scores = [
        (one.score, index) for index, one in enumerate(results) if one.score is not None and one.score >= 0
    ]
    if scores and len(labels) == 1:
        number, own, score, run_dir = rows[min(scores)[1] + 1]
        lines.append(f"best: job {number}{own and f' ({own})'}, with {min(labels)} {score}, in {run_dir}")
    return lines
