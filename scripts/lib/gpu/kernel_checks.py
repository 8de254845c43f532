"""Are the correlation's kernels right on this GPU?"""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from flowtrain import PWCNet, PWCNetFar, PWCNetRecurrent, PWCNetSmall, correlation
from flowtrain.ops import reference
from flowtrain.ops.backends import IMPLEMENTATIONS
from flowtrain.ops.search import Search
from flowtrain.ops.sources import ELEMENT_TYPES
from flowtrain.ops.verification import CASES, Case, verify_case
from lib.correlation_layers import LAYOUTS, SHAPES, both_passes, random_inputs
from lib.gpu import rehearsal
from lib.gpu.bench import Bench, Skipped
from lib.gpu.searches import NETWORK_CASES, REHEARSAL_CASES

assert_same_bits = partial(torch.testing.assert_close, rtol=0, atol=0, check_device=False)
_SMALL_SHAPES = [(8, 20, 28), (9, 3, 4)]  # a tiled kernel's, and the general one's


def against_float64(bench: Bench) -> None:
    backend = IMPLEMENTATIONS[bench.device.type]
    shapes = bench.pick(SHAPES, rehearsal=[])
    cases = [*CASES, *(Case((1, *shape), layout=layout) for shape in shapes for layout in LAYOUTS)]
    cases += [Case((1, 4, 12, 16), radius=10, dilation=2), Case((2, 3, 1, 1))]
    for dtype in bench.pick(tuple(ELEMENT_TYPES), rehearsal=rehearsal.DTYPES):
        for case in cases:
            verify_case(backend.forward, backend.backward, bench.device, dtype, case)

    with _CheckedCalls() as calls:
        frames = torch.rand(2, 1, 3, *bench.pick((384, 448), rehearsal=(64, 64)), device=bench.device)
        far = PWCNetFar(search_radius=bench.pick(14, rehearsal=2))
        for network in (PWCNet(normalize_features=True), PWCNetRecurrent(), PWCNetSmall(), far):
            network.to(bench.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            for is_narrow in (False, True):
                with torch.autocast(bench.device.type, torch.bfloat16, enabled=is_narrow):
                    flows = network(*frames)
                torch.stack([flow.square().sum() for flow in flows]).sum().backward()
    assert {name for name, *_ in calls.seen} == {"forward", "backward"}

    pair = random_inputs((1, 3, 5, 6), bench.device, torch.float64)[:2]
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        check(correlation, pair, fast_mode=True)
    bench.figures |= {"cases_a_type": len(cases), "kinds_of_call_by_the_networks": len(calls.seen)}


def other_searches(bench: Bench) -> None:
    backend = IMPLEMENTATIONS[bench.device.type]
    cases = bench.pick(NETWORK_CASES, rehearsal=REHEARSAL_CASES).values()
    for case, layout in product(cases, LAYOUTS):
        # The float64 reference runs on the host, and more channels would only repeat the same chunks.
        smaller = replace(case, shape=(1, min(case.shape[1], 68), *case.shape[2:]), layout=layout)
        for dtype in bench.pick((torch.float32, torch.float16, torch.bfloat16), rehearsal=(torch.float32,)):
            verify_case(backend.forward, backend.backward, bench.device, dtype, smaller)


class _CheckedCalls(TorchDispatchMode):
    """Sets each new kind of call against float64, on the very tensors that the caller passes."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[tuple[Any, ...]] = set()

    def __torch_dispatch__(
        self, operator: Any, _types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = operator(*arguments, **keywords or {})
        if operator.namespace != "flowtrain":
            return result
        name, count = ("forward", 2) if isinstance(result, Tensor) else ("backward", 3)
        inputs, results = arguments[:count], [result] if name == "forward" else result
        kind = name, *((one.shape, one.stride(), one.dtype) for one in (*inputs, *results))
        if kind not in self.seen:
            self.seen.add(kind)
            expected = [
                torch.empty_like(one, dtype=torch.float64) if one.numel() else None for one in results
            ]
            radius, dilation = arguments[count : count + 2]
            mean = all(arguments[count + 4 :])  # The dispatcher leaves it out where it is true.
            search = Search(tuple(radius), tuple(dilation), mean)
            getattr(reference, name)(*(one.double() for one in inputs), *expected, search)
            for got, due in zip(results, expected, strict=True):
                limit = 0 if due is None else max(1e-5, torch.finfo(got.dtype).eps) * due.norm()
                assert due is None or (got - due).norm() <= limit, f"wrong {name} pass for {kind[1:]}"
        return result


def streams_and_graphs(bench: Bench) -> None:
    for shape in bench.pick([SHAPES[0], SHAPES[-1]], rehearsal=_SMALL_SHAPES):
        held, fresh = (random_inputs((2, *shape), bench.device) for _ in range(2))
        expected = both_passes(correlation, *fresh)
        torch.cuda.synchronize()

        # The inputs arrive late on a side stream, so a launch on any other would read zeros.
        with torch.cuda.stream(torch.cuda.Stream()):
            pair = _arrive_late(fresh[0]).requires_grad_(), _arrive_late(fresh[1]).requires_grad_()
            out = correlation(*pair)
            actual = [out.detach(), *torch.autograd.grad(out, pair, _arrive_late(fresh[2]))]
        torch.cuda.synchronize()
        assert_same_bits(actual, expected)

        with ThreadPoolExecutor(1) as thread:  # which has no CUDA context yet
            assert_same_bits(thread.submit(both_passes, correlation, *fresh).result(), expected)
        for index in range(1, bench.pick(torch.cuda.device_count(), rehearsal=0)):  # GPU 0 stays current
            assert_same_bits(both_passes(correlation, *(one.to(f"cuda:{index}") for one in fresh)), expected)

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            actual = both_passes(correlation, *held)
        for tensor, values in zip(held, fresh, strict=True):
            tensor.detach().copy_(values.detach())
        graph.replay()
        assert_same_bits(actual, expected)


def _arrive_late(tensor: Tensor) -> Tensor:
    late = torch.zeros_like(tensor)
    torch.cuda._sleep(200_000_000)  # in clock cycles
    return late.copy_(tensor.detach())


def under_compute_sanitizer(bench: Bench) -> None:
    """A type's first use reaches every kernel, and each way in which it reads and writes memory."""
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if bench.is_rehearsal or not sanitizer:
        raise Skipped("it needs a GPU, and compute-sanitizer from the CUDA toolkit")
    code = (
        "from flowtrain.ops import cuda, sources\nfor dtype in sources.ELEMENT_TYPES: cuda.kernels(0, dtype)"
    )
    # Inside torch's pooled blocks, an access past a tensor's end would pass.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    for tool in ("memcheck", "racecheck"):
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1", sys.executable, "-c", code]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
        print(result.stdout, result.stderr, flush=True)
        if "Device not supported" in result.stdout:
            raise Skipped("compute-sanitizer does not support this device or sandbox")
        assert result.returncode == 0, f"{tool} found a fault"
        bench.figures[tool] = result.stdout.strip().splitlines()[-1].strip("= ")


def past_32_bits(bench: Bench) -> None:
    """Results of 2.2 billion elements, from the tiled, the windowed and the general kernels."""
    if not bench.is_rehearsal and torch.cuda.get_device_properties(0).total_memory < 30e9:
        raise Skipped("it needs a GPU of 30 GB, to run beside the other steps")
    size, copies = bench.pick((512, 104), rehearsal=(24, 2))
    for dilation in (1, 2, 256):
        first, second, _ = random_inputs((1, 4, size, size), bench.device, torch.bfloat16)
        results = []
        for batch in (1, copies):
            pair = first.expand(batch, -1, -1, -1), second.expand(batch, -1, -1, -1)
            out = correlation(*pair, dilation=dilation)
            results.append([t[-1].detach().clone() for t in (out, *torch.autograd.grad(out, pair, out))])
        assert_same_bits(*results)
    bench.figures["elements"] = out.numel()
