"""The switches under `speed.`, as far as a CPU can show them."""

from types import SimpleNamespace

import pytest
import torch
from lib import fake_graphs

from flowtrain.data.generator.synthetic import GeneratedPairs
from flowtrain.data.pipeline.loader import BatchReader
from flowtrain.hooks import data_wait
from flowtrain.models.building import build_model
from flowtrain.ops import routes
from flowtrain.ops.convolution import allowing_winograd
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.timelines import HostTimeline
from flowtrain.training.builders import build_step
from tests.helpers import TINY, read_records, run_config


def metrics_of(*overrides, steps=2, device="cpu"):
    config = run_config("augment=full", *overrides)
    torch.manual_seed(0)
    take_step = build_step(config, build_model(config.model), torch.device(device))
    source = BatchReader(GeneratedPairs((64, 64), 8, 20), config.augment, config.train.batch_size, 0)
    taken = [take_step(source.batch(step), step, PhaseClock(HostTimeline())) for step in range(steps)]
    return torch.stack([torch.stack(tuple(metrics)) for metrics in taken])


@pytest.mark.parametrize("model", ["pwcnet", "pwcnet_far", "pwcnet_recurrent"])
def test_the_switches_change_only_the_rounding(model):
    switches = ["speed.channels_last=true", "speed.recompute_activations=true", "speed.fused_optimizer=false"]
    expected = metrics_of(f"model={model}")
    torch.testing.assert_close(metrics_of(f"model={model}", *switches), expected, rtol=2e-3, atol=0)


def test_the_gpu_s_defaults_read_no_value():
    switches = ["speed.channels_last=true", "speed.recompute_activations=true", "train.micro_batch_size=1"]
    assert metrics_of("model=pwcnet", *switches, steps=1, device="meta").is_meta


@pytest.mark.parametrize(
    "recipe",
    [
        ["model=pwcnet_small"],
        pytest.param(["model=pwcnet"], marks=pytest.mark.slow),
        pytest.param(["model=pwcnet_far"], marks=pytest.mark.slow),
        pytest.param(["model=pwcnet_recurrent", "model.smooth_pyramid=true"], marks=pytest.mark.slow),
    ],
)
def test_the_step_compiles_with_no_graph_break_and_matches_eager(recipe, monkeypatch):
    real = torch.compile  # the step asks for fullgraph, under which a break raises
    monkeypatch.setattr(torch, "compile", lambda *one, **options: real(*one, **options, backend="aot_eager"))
    compiled = metrics_of(*recipe, "speed.compile=true")
    torch.testing.assert_close(compiled, metrics_of(*recipe), rtol=2e-3, atol=0)


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param(["model=pwcnet"], marks=pytest.mark.slow),
        pytest.param(["model=pwcnet_far"], marks=pytest.mark.slow),
        ["train.batch_size=5", "train.micro_batch_size=2"],
        ["optimizer=soap"],
        [
            "speed.precision=float16",
            "schedule=stages",
            "schedule.stage_steps=3",
            "schedule.stage_factors=[1,0.5]",
        ],
    ],
    ids=["full", "far", "micro-batches", "soap", "scaled"],
)
def test_replaying_graphs_gives_what_running_the_step_gives(overrides, monkeypatch):
    for name, stand_in in fake_graphs.stand_ins().items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(routes, "is_on_accelerator", lambda _: True)
    with allowing_winograd(False):  # its kernel is no operator of torch's, and a GPU never uses it
        replayed, expected = (
            metrics_of(*overrides, f"speed.cuda_graph={on}", steps=5) for on in (True, False)
        )
    torch.testing.assert_close(replayed, expected, rtol=2e-3, atol=0, equal_nan=True)


def test_graphs_are_refused_where_they_cannot_run(cli):
    assert "needs a GPU, not device=cpu" in cli("train", *TINY, "speed.cuda_graph=true")[2]


@pytest.mark.slow
def test_bfloat16_learns(cli):
    steps = [
        "train.steps=100",
        "train.steps_per_epoch=100",
        "train.batch_size=4",
        "data.generator.val_pairs=8",
    ]
    cli("train", *TINY, *steps, "data.generator.max_motion=8", "speed.precision=bfloat16", "run_dir=a")
    scores = read_records("a")[-1]["validation"]
    assert scores["epe"] < 0.85 * scores["zero_flow_epe"]


@pytest.mark.parametrize(
    ("waited", "workers", "busy", "words"),
    [
        (1, 0, 0, None),
        (2, 0, 0, "train.workers=2"),
        (5, 2, 3, "local disk"),
        (5, 2, 28, "busy; raise"),
        (5, 7, 99, "more cores"),
    ],
)
def test_a_long_data_wait_gets_advice(monkeypatch, waited, workers, busy, words):
    monkeypatch.setattr(data_wait, "usable_cores", lambda: 8)
    phases = {"data_wait": waited, "forward": 10, "warmup": 100}
    advice = data_wait.advise_on_data_wait(
        SimpleNamespace(phase_seconds=phases, worker_cpu_seconds=busy), workers
    )
    assert advice is None if words is None else words in advice


@pytest.mark.parametrize("tf32", [True, False])
@pytest.mark.parametrize("chosen", ["tf32", "ieee"])
def test_tf32_is_set_for_the_run_and_a_program_s_own_choice_stands(request, tf32, chosen):
    convolutions = torch.backends.cudnn.conv
    request.addfinalizer(lambda: setattr(torch.backends.cudnn, "allow_tf32", True))
    convolutions.fp32_precision = chosen
    with run_config(f"speed.tf32={tf32}").speed.applied():
        assert (convolutions.fp32_precision == "tf32") == (tf32 and chosen == "tf32")
    assert convolutions.fp32_precision == chosen


def test_deterministic_turns_autotuning_off_and_holds_only_for_the_run():
    with run_config("speed.deterministic=true", "speed.autotune=true").speed.applied():
        assert torch.are_deterministic_algorithms_enabled() and not torch.backends.cudnn.benchmark
    assert not torch.are_deterministic_algorithms_enabled()
