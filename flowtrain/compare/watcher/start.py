"""Called by sitecustomize in every Python process that the command starts."""

from __future__ import annotations

import faulthandler
import json
import os
import signal
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

from . import guard, ports, savers, seeds
from .coverage import FilesUsed
from .imports import Imports
from .job import VARIABLE, Job


def start(own_folder: str) -> None:
    if VARIABLE in os.environ:
        try:
            _watch(os.environ[VARIABLE])
        except BaseException:
            # Python would only warn, and then run the script with nothing to protect the user's files.
            sys.excepthook(*sys.exc_info())
            os._exit(2)
    _run_the_usual_sitecustomize(own_folder)


def _watch(path: str) -> None:
    with open(path, encoding="utf-8") as file:
        job = Job(**json.load(file))
    os.open(path, os.O_RDONLY)  # stays open, which is how flowtrain tells a watched process
    files = FilesUsed(job) if job.records else None
    imports, protection = Imports(job), guard.protect(job)
    seeds.fix(imports)
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGURG, all_threads=False)  # shows where it hangs; others ignore this signal

    def watch_torch() -> None:
        ports.keep_apart(job.port)
        savers.protect_from_torch(protection)
        import_module(".session", __package__).Session(job, protection, files)

    imports.after("torch", watch_torch)
    imports.after("safetensors", lambda: savers.protect_from_safetensors(protection))


def _run_the_usual_sitecustomize(own_folder: str) -> None:
    spec = PathFinder.find_spec("sitecustomize", [folder for folder in sys.path if folder != own_folder])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))
