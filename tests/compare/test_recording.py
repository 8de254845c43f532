"""What the watcher records of a script's first steps is enough to name what an edit changed."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from flowtrain.compare.analysis.numerics import compare_tensors, locate
from flowtrain.compare.analysis.tensors import Recording
from tests.compare.scripts import FILES, at
from tests.helpers import ROOT

ADAM = ("train.py", 'Descent(net.parameters(), {"lr": 1e-2})', "torch.optim.Adam(net.parameters(), 1e-2)")


@pytest.fixture(scope="module")
def server():
    command = [sys.executable, "-m", "tests.compare.recording_server"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as one:
        yield one


@pytest.fixture
def numerics(server, tmp_path):
    """Compares the script with and without an edit. Both sides get the `shared` edits."""

    def record(edits, **job):
        folder, files = Path(tempfile.mkdtemp(dir=tmp_path)), dict(FILES)
        for name, old, new in edits:
            files[name] = files[name].replace(old, new)
        for name, text in files.items():
            (folder / name).write_text(text)
        job |= {"scratch": tmp_path, "recording": folder}
        print(json.dumps([folder, job], default=str), file=server.stdin, flush=True)
        assert server.stdout.readline() == "0\n"
        return folder, Recording(folder, tmp_path / "tensors")

    def compare(edit, shared=()):
        shared = [ADAM, *shared]
        folder, a = record(shared, inside_modules=True)
        _, b = record([*shared, edit], inside_modules=True, reference=folder)
        found = compare_tensors(a, b, lambda: record(shared, reference=folder, perturbs=True)[1])
        return locate(found, a, b)

    return compare


def test_an_edit_that_changes_no_result_is_bit_identical(numerics):
    assert numerics(at("forward", "x = x.clone()")).verdict == "bit-identical"


@pytest.mark.parametrize(
    ("edit", "first", "module_pass"),
    [
        (at("backward", "gradient = 1.02 * gradient"), "the gradient of body.1.", "backward"),
        (at("forward", "x = 1.02 * x"), "the loss in step 1", "forward"),
    ],
)
def test_a_wrong_result_is_traced_to_its_module(numerics, edit, first, module_pass):
    found = numerics(edit)
    assert (found.verdict, found.module, found.module_pass) == ("different", "scale", module_pass)
    assert found.first_tensor.startswith(first)


@pytest.mark.parametrize(
    ("edit", "first", "changed"),
    [
        (("train.py", "shuffle=True", "shuffle=False"), "`[0]` of batch 1", (True, False)),
        (at("before", "net.head.bias.data += 1"), "the initial value of head.bias", (False, True)),
        (
            ("model.py", "BatchNorm1d(16)", "BatchNorm1d(16, momentum=0.2)"),
            "the buffer body.1.running_mean in step 1",
            (False, False),
        ),
    ],
)
def test_what_a_side_makes_for_itself_is_named(numerics, edit, first, changed):
    found = numerics(edit)
    assert (found.verdict, found.first_tensor) == ("different", first)
    assert (found.batches_changed, found.initial_weights_changed) == changed


RARE_OPTIMIZER = "extra = torch.nn.Linear(8, 1); rare = torch.optim.SGD(extra.parameters(), 0.1); steps = 0"
EVERY_FIFTH_STEP = "steps += 1; steps % 5 or (extra(x).mul(1.0).sum().backward(), rare.step())"
AVERAGE = "from torch.optim.swa_utils import *; mean = AveragedModel(net, avg_fn=get_ema_avg_fn(0.9))"


@pytest.mark.parametrize(
    ("before", "step", "edit", "first"),
    [
        (RARE_OPTIMIZER, EVERY_FIFTH_STEP, ("mul(1.0)", "mul(1.1)"), "the loss in step 6"),
        (
            f"{AVERAGE}; optimizer.add_param_group(dict(params=mean.parameters()))",
            "mean.update_parameters(net)",
            ("(0.9)", "(0.99)"),
            "the change of mean.module.body.0.weight in step 3",
        ),
        (
            "optimizer.param_groups[0]['weight_decay'] = 1e-30",
            "pass",
            ("1e-30", "2e-30"),
            "the optimizer's weight_decay in step 1",
        ),
    ],
    ids=["a rare optimizer", "a moving average that the optimizer holds", "a setting"],
)
def test_what_two_plain_steps_do_not_show_is_compared(numerics, before, step, edit, first):
    found = numerics(("train.py", *edit), [at("before", before), at("step", step)])
    assert (found.verdict, found.first_tensor) == ("different", first)


def test_a_moving_average_that_only_rounds_differently_passes(numerics):
    average = "import copy; mean = copy.deepcopy(net).requires_grad_(False)"
    update = "[a.mul_(0.9).add_(0.1 * b.data) for a, b in zip(mean.parameters(), net.parameters())]"
    edit = "train.py", "mul_(0.9).add_(0.1 * b.data)", "lerp_(b.data, 0.1)"
    assert numerics(edit, [at("before", average), at("step", update)]).verdict == "within rounding"
