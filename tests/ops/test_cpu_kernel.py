"""The C++ source on sizes that reach each of its paths: as built here, and under the sanitizers."""

from pathlib import Path

import pytest
import torch

from flowtrain import correlation
from flowtrain.ops import cpu
from flowtrain.ops.search import Search
from flowtrain.ops.sources import ELEMENT_TYPES, whole_text
from flowtrain.ops.verification import Case, verify_case
from flowtrain.paths import resource_dir
from tests.ops.harness import Sanitized

LAST = torch.channels_last
CASES = [
    Case((1, 35, 9, 36)),
    Case((1, 36, 5, 9), layout=LAST),
    Case((1, 3, 9, 33), radius=3),
    Case((1, 5, 3, 8), radius=1, layout=LAST),
    Case((1, 1, 1, 1)),
    Case((2, 12, 7, 8), radius=2),
    Case((2, 11, 3, 5)),
    Case((1, 3, 2, 7), 5, 2, LAST),
    Case((1, 1, 1, 1), 0),
    Case((1, 3, 6, 9), (1, 5), (2, 1), mean=False),
    Case((1, 6, 14, 515)),
    Case((1, 2, 36, 37), 10, 2),
    Case((1, 3, 4, 101), (0, 20)),  # groups along a row, and columns left over
    Case((1, 17, 2, 50), (0, 8), layout=LAST),
    Case((1, 133, 3, 17), radius=1),  # more channels than the backward pass takes at once
    Case((1, 2, 3, 530), (1, 2), (1, 300)),  # windows that reach over a whole strip
    Case((1, 2, 4, 49), (0, 60)),  # shifts that leave the image from every pixel
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_this_machines_build_is_right(case):
    verify_case(cpu.forward, cpu.backward, torch.device("cpu"), torch.float32, case)


def test_shifts_far_past_the_image_need_no_scratch_memory():
    """Margins for all of them would take 500 GB."""
    first, out = torch.ones(1, 2**16, 1, 100), torch.empty(1, 20001, 1, 100)
    cpu.forward(first, first, out, Search((0, 10000), (1, 100)))
    assert out[:, 10000].eq(1).all()
    assert out.count_nonzero() == 100


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs huge pages")
def test_a_large_result_asks_for_huge_pages():
    out = correlation(*torch.ones(2, 1, 1, 256, 512))
    middle, flags = out.data_ptr() + out.nbytes // 2, []
    for line in Path("/proc/self/smaps").read_text().splitlines():
        key, *words = line.split()
        if not key.endswith(":"):
            start, end = (int(address, 16) for address in key.split("-"))
        elif key == "VmFlags:" and start <= middle < end:
            flags = words
    assert "hg" in flags


@pytest.mark.parametrize(
    ("sanitizer", "dtype", "vector_bytes"),
    [
        ("memory", torch.float32, 32),
        pytest.param("memory", torch.float16, 64, marks=pytest.mark.slow),
        pytest.param("memory", torch.float64, 16, marks=pytest.mark.slow),
        ("thread", torch.float32, 16),
    ],
)
def test_the_cpu_kernel_is_clean(sanitizer, dtype, vector_bytes, tmp_path, monkeypatch):
    """Without OpenMP, whose runtime TSan cannot see into."""
    entry = """const char* invoke(const char* name, void** arguments) {
      return (*name == 'f' ? correlation_forward : correlation_backward)(*arguments) ? "no memory" : nullptr;
    }\n"""
    flags = f"-DELEMENT={ELEMENT_TYPES[dtype]}", f"-DVECTOR_BYTES={vector_bytes}", "-Wno-psabi"
    program = Sanitized(
        whole_text(resource_dir("kernels") / cpu.SOURCE_NAME) + entry, tmp_path, sanitizer, *flags
    )

    def call(name, first, tensors, *options):
        program(name, [cpu.describe(first, tensors, *options)], tensors)

    monkeypatch.setattr(cpu, "_call", call)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    with program.running():
        for case in CASES:
            verify_case(cpu.forward, cpu.backward, torch.device("cpu"), dtype, case)
