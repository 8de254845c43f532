"""Every public layer goes where a user's module goes: through torch's compilers, exporters and files."""

import copy
import pickle
import subprocess
import sys
from functools import partial

import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.export import Dim

import flowtrain
from flowtrain.compat import mmcv, nvidia, sampler
from flowtrain.compat import sniklaus as correlation
from tests.compat import direct_sums
from tests.helpers import ROOT

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),  # torch's own
    pytest.mark.filterwarnings("error::torch.jit.TracerWarning"),
]


class Small(nn.Module):
    """Has few shifts, since each takes the default ONNX exporter a while."""

    def __init__(self):
        super().__init__()
        self.layer = flowtrain.Correlation((1, 0), 2, reduction="sum")

    def forward(self, first, second):
        return self.layer(first, second), flowtrain.correlation(first, second, (0, 1))


class Modules(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            [
                flowtrain.Correlation((1, 2), 2, stride=(2, 3), reduction="sum", channels_last=True),
                nvidia.Correlation(1, 3, 2, 2, 2),
                sampler.SpatialCorrelationSampler(2, (1, 4), (2, 1), 1, 2, 3),
                mmcv.Correlation(),
            ]
        )
        self.ported = correlation.ModuleCorrelation()

    def forward(self, first, second):
        costs = [layer(first, second) for layer in self.layers]
        return costs[0], costs[1], costs[2], costs[3], self.ported(first, second)


class Functions(nn.Module):
    def forward(self, first, second):
        return (
            flowtrain.correlation(first, flowtrain.warp(second, first[:, :2]), (0, 2), stride=2),
            correlation.FunctionCorrelation(tenFirst=first, tenSecond=second, intStride=2),
            sampler.spatial_correlation_sample(first, second, patch_size=(1, 3)),
        )


def networks(*quick):
    slow = [
        pytest.param(one, marks=pytest.mark.slow) for one in (Small, Modules, Functions) if one not in quick
    ]
    return pytest.mark.parametrize("network", [*quick, *slow])


def maps(shape=(2, 3, 13, 16)):
    return torch.randn(shape, requires_grad=True), torch.randn(shape, requires_grad=True)


def assert_same(actual, expected, *shapes):
    """The results, and the gradients of both inputs."""
    for pair in map(maps, shapes):
        outs = [tuple(run(*pair)) for run in (actual, expected)]
        gradients = [torch.autograd.grad(out, pair, [one.detach() for one in outs[1]]) for out in outs]
        torch.testing.assert_close(*outs)
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)


SHAPES = (2, 3, 13, 16), (3, 3, 18, 11)
DYNAMIC = [dict.fromkeys((0, 2, 3), Dim.DYNAMIC)] * 2


def assert_onnx_matches(path, network, *shapes):
    onnx.checker.check_model(path)
    session = onnxruntime.InferenceSession(path)
    for first, second in map(maps, shapes):
        outs = session.run(None, {"first": first.detach().numpy(), "second": second.detach().numpy()})
        torch.testing.assert_close(tuple(map(torch.tensor, outs)), network(first, second), rtol=0, atol=2e-5)


@networks(Modules, Functions)
def test_torchscript_compiles_and_traces_them(network):
    assert_same(torch.jit.script(network()), network(), *SHAPES, *SHAPES)  # Later runs are optimised.
    assert_same(torch.jit.trace(network(), maps()), network(), *SHAPES)


def test_the_functions_can_be_scripted_alone():
    first, second = maps()
    torch.testing.assert_close(
        torch.jit.script(flowtrain.correlation)(first, second, (1, 2), stride=2),
        direct_sums.native(first, second, (1, 2), stride=2),
    )
    with pytest.raises(torch.jit.Error, match="flow of the shape"):
        torch.jit.script(flowtrain.warp)(first, second)


@networks()
@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_they_compile_whole_for_any_size(network, compiler):
    torch.compiler.reset()
    assert_same(torch.compile(network(), fullgraph=True, dynamic=True, backend=compiler), network(), *SHAPES)


@pytest.mark.slow
def test_inductor_takes_any_size_between_convolutions():
    """Convolutions make it lay out as channels_last what is saved for the backward pass."""
    features, decoder = nn.Conv2d(3, 4, 1), nn.Conv2d(3, 2, 1)

    def level(first, second):
        first, second = features(first), features(second)
        return [decoder(flowtrain.correlation(first, flowtrain.warp(second, first[:, :2]), (0, 1)))]

    assert_same(torch.compile(level, fullgraph=True, dynamic=True), level, *SHAPES)


@networks(Modules, Functions)
def test_the_compiler_meets_no_graph_break(network):
    torch.compiler.reset()
    assert_same(torch.compile(network(), fullgraph=True, backend="eager"), network(), SHAPES[0])


def test_a_compiled_function_may_take_the_options_as_arguments():
    def layer(first, second, step):
        return [sampler.spatial_correlation_sample(first, second, 1, (1, 3), step, 0, 1, (step, 2))]

    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="eager")
    for step in (2, 3):
        assert_same(partial(compiled, step=step), partial(layer, step=step), SHAPES[0])


@networks(Small)
@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_exported_program_keeps_the_op_and_takes_any_size(network, strict, tmp_path):
    program = torch.export.export(network(), maps(), dynamic_shapes=DYNAMIC, strict=strict)
    torch.export.save(program, tmp_path / "net.pt2")
    loaded = torch.export.load(tmp_path / "net.pt2")
    assert torch.ops.flowtrain.correlation.default in [node.target for node in loaded.graph.nodes]
    assert_same(loaded.module(), network(), *SHAPES)


@networks(Small)
def test_the_default_onnx_exporter_takes_any_size(network, tmp_path):
    with torch.inference_mode():
        pair = tuple(tensor.detach() for tensor in maps())
        torch.onnx.export(network().eval(), pair, tmp_path / "net.onnx", dynamic_shapes=DYNAMIC)
    assert_onnx_matches(tmp_path / "net.onnx", network(), *SHAPES, (1, 3, 8, 9))


@pytest.mark.parametrize(
    ("network", "prepare", "opset"),
    [
        (Modules, None, None),
        (Functions, None, 16),  # the first that can sample
        (Small, None, 11),
        (Small, torch.jit.script, 13),
        (Functions, torch.jit.script, 17),
        (Small, lambda network: torch.jit.trace(network, maps()), 18),
    ],
)
def test_the_older_onnx_exporter_takes_any_size(network, prepare, opset, tmp_path):
    names = ["first", "second"]
    torch.onnx.export(
        prepare(network()) if prepare else network(),
        maps(),
        tmp_path / "net.onnx",
        dynamo=False,
        opset_version=opset,
        input_names=names,
        dynamic_axes={name: {0: "batch", 2: "height", 3: "width"} for name in names},
    )
    assert_onnx_matches(tmp_path / "net.onnx", network(), *SHAPES, (1, 3, 8, 9))


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [False, True])
def test_flownetcs_441_shifts_make_a_small_onnx_file(dynamo, tmp_path):
    network, shape = Small().eval(), (1, 256, 24, 32)
    network.layer = nvidia.Correlation(20, 1, 20, 1, 2)
    path = tmp_path / "net.onnx"
    torch.onnx.export(network, maps(shape), path, dynamo=dynamo, input_names=["first", "second"])
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 500_000
    assert_onnx_matches(path, network, shape)


@pytest.mark.parametrize(
    "prepare", [None, torch.jit.script, lambda network: torch.jit.trace(network, maps())]
)
def test_autocast_also_reaches_a_program_made_without_it(prepare):
    network, (first, second) = prepare(Modules()) if prepare else Modules(), maps()
    with torch.autocast("cpu", torch.bfloat16):
        outs = network(first.bfloat16(), second)
    for out, expected in zip(outs, Modules()(first.bfloat16(), second.bfloat16()), strict=True):
        torch.testing.assert_close(out.bfloat16(), expected, rtol=0, atol=0)


def test_they_have_no_state_and_can_be_copied():
    network = Modules()
    assert not network.state_dict()
    for duplicate in (copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert_same(duplicate, network, SHAPES[0])


@pytest.mark.parametrize("name", ["traced.pt", "exported.pt2"])
def test_programs_saved_when_the_radius_was_one_integer_still_run(name):
    """Commit 1689f0b made them from `correlation(first, second, 1, 2)`."""
    path = ROOT / "tests" / "fixtures" / "saved_programs" / name
    program = torch.jit.load(path) if name == "traced.pt" else torch.export.load(path).module()
    assert_same(lambda *pair: [program(*pair)], lambda *pair: [direct_sums.native(*pair, 1, 2)], (1, 2, 4, 5))


FRESH_PROCESS = """
import sys
import flowtrain.cli.main
assert "torch" not in sys.modules

import flowtrain.ops, torch
pair, results = torch.load("expected.pt")
for name, expected in results.items():
    assert all(map(torch.allclose, torch.jit.load(name)(*pair), expected)), name

from flowtrain import Correlation, warp
from flowtrain.compat import mmcv, nvidia, sampler, sniklaus
heavy = {"hydra", "omegaconf", "cv2", "tensorboard", "onnx", "torch._dynamo"} & set(sys.modules)
assert not heavy, heavy
"""


def test_a_fresh_process_loads_saved_programs_with_only_the_ops_and_nothing_heavy(tmp_path):
    pair, results = maps(), {}
    for network in (Modules, Functions):
        for program in (torch.jit.trace(network(), pair), torch.jit.script(network())):
            program.save(tmp_path / (name := f"{len(results)}.pt"))
            results[name] = network()(*pair)
    torch.save((pair, results), tmp_path / "expected.pt")
    subprocess.run([sys.executable, "-c", FRESH_PROCESS], cwd=tmp_path, check=True)
