from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from flowtrain import FlowtrainError, correlation
from flowtrain.ops import backends, compiler, convolution, cpu, cuda_plan, stencils_cpu, winograd
from flowtrain.ops.reference import cost_volume


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWTRAIN_CACHE", str(tmp_path / "cache"))
    cached = cpu.library, backends.prepare_backend
    for function in cached:
        function.cache_clear()
    yield tmp_path / "cache"
    for function in cached:
        function.cache_clear()


def source_returning(folder, value):
    (folder / "answer.cpp").write_text(f'extern "C" int answer() {{ return {value}; }}')
    return folder / "answer.cpp"


def test_an_edit_recompiles_and_a_repeat_does_not(tmp_path, cache, monkeypatch):
    assert compiler.load_library(source_returning(tmp_path, 1)).answer() == 1
    assert compiler.load_library(source_returning(tmp_path, 2)).answer() == 2
    monkeypatch.delattr(compiler, "_build")
    assert compiler.load_library(source_returning(tmp_path, 1)).answer() == 1
    assert len(list(cache.iterdir())) == 2


def test_an_edit_to_a_header_recompiles_and_changes_the_kernel_hash(tmp_path, monkeypatch):
    monkeypatch.setattr(backends, "resource_dir", lambda _: tmp_path)
    (tmp_path / cpu.SOURCE_NAME).write_text('#include "answer.cpp"  // a header\n')
    for module in (winograd, stencils_cpu):
        (tmp_path / module.SOURCE_NAME).touch()
    hashes = set()
    for value in (1, 2):
        source_returning(tmp_path, value)
        assert compiler.load_library(tmp_path / cpu.SOURCE_NAME).answer() == value
        hashes.add(backends.kernel_hash("cpu"))
    assert len(hashes) == 2


def test_the_kernel_hash_covers_the_convolution_the_flags_and_the_tiles(tmp_path, monkeypatch):
    hashes = [backends.kernel_hash(name) for name in ("cpu", "cuda")]
    monkeypatch.setitem(cuda_plan.TILES, "forward", ())
    hashes.append(backends.kernel_hash("cuda"))
    monkeypatch.setattr(compiler, "_COMMON_FLAGS", ["-O0"])
    hashes.append(backends.kernel_hash("cpu"))
    monkeypatch.setattr(winograd, "SOURCE_NAME", "numbers.h")
    assert len({*hashes, backends.kernel_hash("cpu")}) == 5


def test_a_convolution_that_does_not_compile_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(
        winograd, "library", lambda: compiler.load_library(source_returning(tmp_path, "oops"))
    )
    with pytest.raises(FlowtrainError, match="could not compile it"):
        convolution.winograd_is_enabled()


def test_builds_may_start_at_once_and_a_damaged_cache_is_rebuilt(tmp_path, cache):
    source = source_returning(tmp_path, 7)
    with ThreadPoolExecutor(3) as pool:  # The builds share nothing but the folder, as processes would.
        answers = pool.map(lambda _: compiler.load_library(source).answer(), range(3))
    assert list(answers) == [7] * 3
    [built] = cache.iterdir()
    # A library that this process has loaded must stay whole, so a cut copy takes its name.
    (tmp_path / "cut").write_bytes(built.read_bytes()[:2000])
    (tmp_path / "cut").replace(built)
    assert compiler.load_library(source).answer() == 7
    assert built.stat().st_size > 2000


def test_a_cache_that_cannot_be_made_is_done_without(tmp_path, monkeypatch):
    source = source_returning(tmp_path, 3)
    monkeypatch.setenv("FLOWTRAIN_CACHE", str(source / "below_a_file"))
    assert compiler.load_library(source).answer() == 3


def test_a_compile_error_names_the_source(tmp_path):
    with pytest.raises(FlowtrainError, match=r"answer\.cpp: .* could not compile"):
        compiler.load_library(source_returning(tmp_path, "undeclared"))


def test_with_no_compiler_auto_gives_notice_and_cpu_is_an_error(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    first, second = torch.randn(2, 1, 3, 5, 5)
    with pytest.warns(UserWarning, match=r"'reference' .* no C\+\+ compiler"):
        torch.testing.assert_close(correlation(first, second), cost_volume(first, second, 4, 1))
    with pytest.raises(FlowtrainError, match=r"install g\+\+"):
        correlation(first, second, backend="cpu")


def test_the_portable_build_with_no_openmp_and_no_avx_is_right(monkeypatch):
    monkeypatch.setattr(compiler, "_VECTOR_FLAGS", {})
    monkeypatch.setattr(compiler, "_threading_flags", lambda _: ["-pthread"])
    pair = [torch.randn(2, 11, 9, 13, requires_grad=True) for _ in range(2)]
    outs = correlation(*pair, backend="cpu"), cost_volume(*pair, 4, 1)
    torch.testing.assert_close(*((out, *torch.autograd.grad(out, pair, out)) for out in outs))
