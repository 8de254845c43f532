"""The CUDA source under ASan, UBSan and TSan, and proof that planted bugs are caught."""

import re
from itertools import product
from types import SimpleNamespace

import pytest
import torch
from lib.emulator import CUDA_SOURCE, KernelFault, emulator_text

from flowtrain import FlowtrainError
from flowtrain.ops import cuda_plan, cuda_tiles
from flowtrain.ops.verification import Case, verify_case
from tests.ops.harness import SANITIZERS, Sanitized, emulated

LAST = torch.channels_last
TILED_CASES = [
    Case((1, 35, 9, 36)),  # float32 takes the direct feed, with more chunks than stages
    Case((1, 36, 5, 9), layout=LAST),
    Case((1, 3, 9, 33), radius=3),  # fewer channels than a chunk, and no vectors
    Case((1, 5, 3, 8), radius=1, layout=LAST),
    Case((1, 1, 1, 1)),
    Case((2, 12, 7, 8), radius=2),
]
WINDOWED_CASES = [
    Case((1, 19, 3, 20), (1, 10), (1, 2)),  # vectors along x, with two chunks and a short last run
    Case((1, 36, 3, 13), (0, 14), layout=LAST),  # one row of shifts, and several windows of runs
    Case((1, 3, 8, 7), (6, 1), (2, 3), mean=False),  # no vectors, unequal phases, and windows past the image
]
GENERAL_CASES = [
    Case((2, 11, 3, 5)),
    Case((1, 3, 2, 7), 5, 2, LAST),
    Case((1, 1, 1, 1), 0),
    Case((1, 3, 6, 9), (1, 5), (2, 1), mean=False),
]


@pytest.fixture(autouse=True)
def few_blocks(monkeypatch):
    """So that a block of any family loops over its work."""
    monkeypatch.setattr(cuda_plan, "_MAX_GRID", 3)
    monkeypatch.setattr(cuda_tiles, "_ENOUGH_BLOCKS", 1)
    monkeypatch.setattr(cuda_tiles, "_WINDOW_BYTES", 1)


def check(implementation, case, dtype=torch.float32):
    verify_case(implementation.forward, implementation.backward, torch.device("cpu"), dtype, case)


# The type changes addresses, but not who waits for whom.
@pytest.mark.parametrize(
    ("sanitizer", "dtypes"),
    [
        ("memory", [torch.float32]),
        pytest.param("memory", [torch.float64, torch.float16, torch.bfloat16], marks=pytest.mark.slow),
        ("thread", [torch.float32]),
    ],
)
def test_the_cuda_kernels_are_clean(sanitizer, dtypes, tmp_path):
    kernels = [kernel for dtype in dtypes for kernel in cuda_plan.kernels(dtype)]
    program = Sanitized(emulator_text(kernels), tmp_path, sanitizer)
    families = {"tiled": TILED_CASES, "windowed": WINDOWED_CASES, "general": GENERAL_CASES}
    with program.running():
        for dtype, family in product(dtypes, families):
            for case in families[family] if dtype != torch.float64 or family == "general" else []:
                check(emulated(program, family), case, dtype)


# Each barrier's comment, and a family and a case that need it.
BARRIERS = {
    "every slice is in": ("general", GENERAL_CASES[0]),
    "the slices may be overwritten": ("general", GENERAL_CASES[0]),
    "the forward chunk is in": ("tiled", TILED_CASES[0]),
    "the forward chunk may be overwritten": ("tiled", TILED_CASES[1]),
    "the costs are in": ("tiled", TILED_CASES[1]),
    "the weights are in": ("tiled", TILED_CASES[1]),
    "the weights may be overwritten": ("tiled", TILED_CASES[1]),
    "the backward chunk is in, and the last one's sums are out": ("tiled", TILED_CASES[0]),
    "every team's sums are in, and the chunk may be overwritten": ("tiled", TILED_CASES[0]),
    "the window's chunk is in": ("windowed", WINDOWED_CASES[0]),
    "the window's chunk may be overwritten": ("windowed", WINDOWED_CASES[0]),
    "the window's costs are in": ("windowed", WINDOWED_CASES[1]),
    "the last run may be overwritten": ("windowed", WINDOWED_CASES[0]),
    "the run is in": ("windowed", WINDOWED_CASES[0]),
}
# The text, what stands in its place with BUG true when planted, a tiled case, and the report.
BUGS = {
    "read past the last channel": (
        "c + first.c < from.channels ?",
        "c + first.c < from.channels + BUG ?",
        TILED_CASES[2],
        "heap-buffer-overflow",
    ),
    "copy past the last channel": (
        "group < from.channels;",
        "group < from.channels + BUG;",
        TILED_CASES[0],
        "heap-buffer-overflow",
    ),
    "no wait for a copy": (
        "if (kIsDirect) wait_for_copies<kAhead - 1>();\n      __",
        "if (kIsDirect && !(BUG && chunk == 1)) wait_for_copies<kAhead - 1>();\n      __",
        TILED_CASES[0],
        "off by nan",
    ),
    "write past the last row": (
        "top + y < height ?",
        "top + y < height + BUG ?",
        TILED_CASES[2],
        "heap-buffer-overflow",
    ),
    "write past shared memory": (
        "shared.costs[y][(x + n) * shifts + shift] =",
        "shared.costs[y][(x + n + 32 * BUG) * shifts + shift] =",
        TILED_CASES[1],
        "out of bounds|heap-buffer-overflow",
    ),
    "misaligned vector": (
        "quad = quad_at(data[start]);",
        "quad = quad_at(data[start + BUG]);",
        TILED_CASES[1],
        "misaligned",
    ),
    "return before a barrier": (
        "  // The turns before the first",
        "  if (BUG && top + y >= height) return;\n  // The turns before the first",
        TILED_CASES[0],
        "miss a barrier",
    ),
    "uninitialised shared memory": (
        "if (own.exists) own.put(",
        "if (own.exists && !(BUG && own.c >= 3)) own.put(",
        TILED_CASES[2],
        "off by nan",
    ),
    "wrong gradient": (
        "(of_second ? -shift : shift)",
        "(of_second && !BUG ? -shift : shift)",
        TILED_CASES[0],
        "second gradient is off",
    ),
    "a phase a row too tall": (
        "divide_up(problem.height - first_y, y_period);",
        "divide_up(problem.height - first_y, y_period) + BUG;",
        WINDOWED_CASES[2],
        "heap-buffer-overflow",
    ),
    "vectors at a radius that misaligns them": (
        "(x_period > 1 || x % 4)",
        "(x_period > 1 || (x % 4 && !BUG))",
        Case((1, 4, 2, 16), (0, 5)),
        "misaligned",
    ),
    "a shift in two runs": (
        "(j > 0 || run == 0)",
        "(j > 0 || run == 0 || BUG)",
        WINDOWED_CASES[0],
        "first gradient is off",
    ),
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A program for each sanitizer, with every bug in it and an environment variable to wake one."""
    edits = {name: bug[:2] for name, bug in BUGS.items()}
    edits |= {name: (f"__syncthreads();  // {name}", "if (!BUG) __syncthreads();") for name in BARRIERS}
    source = CUDA_SOURCE
    for name, (text, replacement) in edits.items():
        assert source.count(text) == 1, name
        source = source.replace(text, replacement.replace("BUG", f'!std::strcmp(planted, "{name}")'))
    source = 'static const char* const planted = std::getenv("PLANTED");\n' + source
    text = emulator_text(cuda_plan.kernels(torch.float32), source)
    return SimpleNamespace(
        **{name: Sanitized(text, tmp_path_factory.mktemp(name), name) for name in SANITIZERS}
    )


def check_with(bug, program, family, case):
    with program.running(PLANTED=bug):
        check(emulated(program, family), case)


def test_every_barrier_is_planted():
    assert sorted(re.findall(r"__syncthreads\(\);(?:  // )?(.*)", CUDA_SOURCE)) == sorted(BARRIERS)


@pytest.mark.slow
def test_the_planted_programs_are_right_while_no_bug_is_awake(planted):
    for program in (planted.memory, planted.thread):
        check_with("", program, "tiled", TILED_CASES[2])
        check_with("", program, "windowed", WINDOWED_CASES[0])


@pytest.mark.slow
@pytest.mark.parametrize("barrier", BARRIERS)
def test_a_missing_barrier_is_a_race_and_a_wrong_result(planted, barrier):
    family, case = BARRIERS[barrier]
    with pytest.raises(KernelFault, match="data race"):
        check_with(barrier, planted.thread, family, case)
    with pytest.raises(FlowtrainError, match="kernels are wrong"):
        check_with(barrier, planted.memory, family, case)


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(planted, bug):
    *_, case, report = BUGS[bug]
    with pytest.raises((KernelFault, FlowtrainError), match=report):
        check_with(bug, planted.memory, "tiled", case)
