"""Called by sitecustomize in every Python process that the command starts."""

from __future__ import annotations

import faulthandler
import json
import os
import random
import signal
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

from . import ports, seeds
from .coverage import FilesUsed
from .guard import calls, savers
from .imports import Imports
from .protocol import JOB_VARIABLE, Job


def start() -> None:
    if JOB_VARIABLE in os.environ:
        try:
            _watch(os.environ[JOB_VARIABLE])
        except BaseException:
            # Python would only warn, and then run the script with nothing to protect the user's files.
            sys.excepthook(*sys.exc_info())
            os._exit(2)
    # Ours hides any sitecustomize that this Python has of its own, so run that too.
    own_folder = os.path.dirname(os.path.dirname(__file__))
    spec = PathFinder.find_spec("sitecustomize", [folder for folder in sys.path if folder != own_folder])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


def _watch(path: str) -> None:
    with open(path, encoding="utf-8") as file:
        job = Job(**json.load(file))
    os.open(path, os.O_RDONLY)  # stays open, which is how flowtrain tells a watched process
    files = FilesUsed(job) if job.recording else None
    imports, guard = Imports(job), calls.protect(job)
    random.seed(seeds.own_seed())
    imports.after("numpy.random", seeds.seed_numpy)
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGURG, all_threads=False)  # shows where it hangs; others ignore this signal

    def watch_torch() -> None:
        ports.keep_apart(job.port)
        savers.protect_from_torch(guard)
        import_module(".turns", __package__).Watcher(job, guard, files)

    imports.after("torch", watch_torch)
    imports.after("safetensors", lambda: savers.protect_from_safetensors(guard))
