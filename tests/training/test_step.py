import pytest
import torch

from flowtrain.data.generator.synthetic import GeneratedPairs
from flowtrain.data.pipeline.loader import BatchReader
from flowtrain.models.building import build_model
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.timelines import HostTimeline
from flowtrain.training.builders import build_step
from flowtrain.training.optim.schedules import ScheduleConfig
from tests.helpers import run_config


def take_step(*overrides, device="cpu", before=lambda step: None):
    config = run_config(*overrides)
    step = build_step(config, build_model(config.model), torch.device(device))
    before(step)
    batch = BatchReader(GeneratedPairs((64, 64), 8, 10), config.augment, 2, 0).batch(0)
    return step, step(batch, 0, PhaseClock(HostTimeline()))


@pytest.mark.parametrize("model", ["pwcnet", "pwcnet_far", "pwcnet_recurrent", "pwcnet_small"])
def test_the_step_reads_no_value_and_names_no_device(model):
    # A meta tensor has no values, so reading one, or mixing in a CPU tensor, raises.
    _, metrics = take_step(f"model={model}", "augment=full", device="meta")
    assert all(metric.is_meta for metric in metrics)


@pytest.mark.parametrize("clip_norm", ["null", "0.001"])
def test_the_optimizer_gets_the_clipped_gradient(clip_norm):
    norms = []

    def measure(optimizer, *_):
        gradients = [weight.grad for group in optimizer.param_groups for weight in group["params"]]
        norms.append(torch.nn.utils.get_total_norm(gradients).item())

    _, metrics = take_step(
        f"optimizer.clip_norm={clip_norm}",
        before=lambda step: step.optimizer.register_step_pre_hook(measure),
    )
    assert norms == [pytest.approx(metrics.gradient_norm.item() if clip_norm == "null" else 0.001, rel=1e-3)]


@pytest.mark.parametrize(("name", "decoupled"), [("adam", False), ("adamw", True)])
def test_the_kind_of_decay_follows_the_optimizer_and_spares_biases(name, decoupled):
    decayed, exempt = take_step(f"optimizer={name}")[0].optimizer.param_groups
    assert decayed["decoupled_weight_decay"] is decoupled
    assert decayed["weight_decay"] > exempt["weight_decay"] == 0
    assert all(weight.dim() == 4 for weight in decayed["params"])


def test_the_step_schedule_halves_at_each_milestone():
    config = ScheduleConfig("step", milestones=[2, 4])
    assert [config.fraction_of_peak(step, 6) for step in range(6)] == [1, 1, 0.5, 0.5, 0.25, 0.25]


def test_one_cycle_rises_then_falls_and_wastes_no_step():
    config = ScheduleConfig("one_cycle", warmup_share=1 / 3)
    assert [config.fraction_of_peak(step, 6) for step in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert config.fraction_of_peak(0, 1) == 1
