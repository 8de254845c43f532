"""Compile a C++ file to a shared library on first use, and cache it by content."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from flowtrain.atomic import replacing
from flowtrain.errors import FlowtrainError
from flowtrain.ops.sources import whole_text

_COMMON_FLAGS = ["-O3", "-std=c++17", "-shared", "-fPIC", "-ffp-contract=fast"]
# Not -march=native: the flags are in the cache key, so unlike nodes can share a home directory.
_VECTOR_FLAGS = {"AVX2": ["-mavx2", "-mfma"], "AVX512": ["-mavx512f", "-mfma"]}


class NoCompilerError(FlowtrainError):
    """The machine has no C++ compiler."""


def load_library(source: Path, *extra_flags: str) -> ctypes.CDLL:
    """Load `source` as a library. Processes that start together each build, then rename into place."""
    compiler = _find_compiler()
    flags = [*machine_flags(), *extra_flags]
    version = _run([*compiler, "--version"]).stdout
    identity = repr((whole_text(source), compiler, version, flags, platform.machine(), platform.libc_ver()))
    name = f"{source.stem}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    folder = cache_folder()
    if folder is None:
        with tempfile.TemporaryDirectory() as scratch:
            return _build(compiler, flags, source, Path(scratch), name)
    for library in folder.glob(f"{name}-*.so"):
        # Loading a truncated library kills the process, so its own hash is part of its name.
        if library.stem == f"{name}-{_digest(library.read_bytes())}":
            return _load(library)
    return _build(compiler, flags, source, folder, name)


def machine_flags() -> list[str]:
    return [*_COMMON_FLAGS, *_VECTOR_FLAGS.get(torch.backends.cpu.get_cpu_capability(), [])]


@cache
def can_build(library: Callable[[], ctypes.CDLL], what: str) -> bool:
    """Without a working compiler, torch's operators stand in. With one, a fault in our source is an error."""
    try:
        library()
    except FlowtrainError:
        if has_working_compiler():
            raise
        warnings.warn(f"using torch's slower {what}: there is no working C++ compiler", stacklevel=2)
        return False
    return True


def has_working_compiler() -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch) / "probe.cpp").write_text("#include <optional>\nstd::optional<int> probe;\n")
        try:
            return not _run(
                [*_find_compiler(), *machine_flags(), str(source), "-o", f"{scratch}/out"]
            ).returncode
        except NoCompilerError:
            return False


def _find_compiler() -> list[str]:
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if shutil.which(chosen[0]):
            return chosen
        raise NoCompilerError(f"CXX={chosen[0]} was not found; unset it or name a C++ compiler")
    for name in ("g++", "c++", "clang++"):
        if shutil.which(name):
            return [name]
    raise NoCompilerError("no C++ compiler was found; install g++ or clang++, or set CXX")


def cache_folder() -> Path | None:
    """Where compiled kernels are kept. It is None if that cannot be written, as under a read-only home."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "flowtrain"
    return writable_folder(Path(os.environ.get("FLOWTRAIN_CACHE") or base))


def writable_folder(path: Path) -> Path | None:
    """Makes the folder. Returns None if it cannot be made or written to."""
    try:
        folder = path.expanduser().absolute()
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder if os.access(folder, os.W_OK) else None


def _build(compiler: list[str], flags: list[str], source: Path, folder: Path, name: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "kernel.so"
        for threading in (choices := _threading_flags(compiler)):
            result = _run([*compiler, *flags, threading, str(source), "-o", str(output)])
            if result.returncode == 0:
                break
        else:
            log = "\n".join(result.stderr.strip().splitlines()[:12])
            raise FlowtrainError(
                f"{source}: {compiler[0]} could not compile it. If the file is as released, set CXX to a "
                f"C++17 compiler, or choose the slow backend 'reference'.\n{log}".strip()
            )
        if threading != choices[0]:
            warnings.warn(
                f"{source.name} does not compile with {choices[0]}; using slower threads", stacklevel=2
            )
        content = output.read_bytes()
    library = folder / f"{name}-{_digest(content)}.so"
    with replacing(library) as partial:
        partial.write_bytes(content)
    return _load(library)


def _threading_flags(compiler: list[str]) -> list[str]:
    """GCC's OpenMP shares torch's threads. Clang's would be a second runtime, which can abort."""
    is_clang = "clang" in _run([*compiler, "--version"]).stdout
    return ["-pthread"] if is_clang or platform.system() != "Linux" else ["-fopenmp", "-pthread"]


def _load(library: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise FlowtrainError(
            f"{error}; set FLOWTRAIN_CACHE to a folder that programs may be run from"
        ) from error


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
