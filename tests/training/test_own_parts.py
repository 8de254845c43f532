"""A loss, an optimizer and a schedule that `_target_` names."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from lib import fake_graphs
from lib.training_jobs import Job, checkpoint_of, differences, on_loopback, run_to_the_end
from torch import nn

from flowtrain import PWCNet, PWCNetRecurrent, PWCNetSmall
from flowtrain.ops.convolution import allowing_winograd
from flowtrain.training.builders import build_step
from flowtrain.training.optim.optimizers import build_optimizer
from tests.helpers import CHECKPOINT, FIXTURES, TINY, read_records, run_config
from tests.training.test_speed import metrics_of

A, B = Path("a"), Path("b")
SCHEDULERS = "torch.optim.lr_scheduler"
SGD = {"_target_": "torch.optim.SGD", "lr": 0.01, "momentum": 0.9, "weight_decay": 0.01, "clip_norm": 1.0}
ONE_CYCLE = {"_target_": f"{SCHEDULERS}.OneCycleLR", "max_lr": 0.01}


def own(name, **arguments):
    return {"_target_": f"own_parts.{name}", **arguments}


def torch_s(name, **arguments):
    return {"_target_": f"torch.optim.{name}", **arguments}


def given(**sections):
    """The arguments that choose these parts."""
    for key, part in sections.items():
        Path(f"{key}.yaml").write_text(yaml.safe_dump(part))
    return [f"{key}={key}.yaml" for key in sections]


def recipe(**sections):
    return [*TINY, *given(**{"model": own("Net")} | sections)]


def assert_same(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


@pytest.fixture(autouse=True)
def _own_parts(tmp_path, monkeypatch):
    shutil.copy(FIXTURES / "own_parts.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("own_parts", None)


RESUMED = {
    "sgd": {"optimizer": SGD, "schedule": ONE_CYCLE, "loss": own("Learned")},
    "rmsprop": {"optimizer": torch_s("RMSprop", lr=1e-3), "schedule": own("warm_then_steps")},
    "adagrad": {
        "optimizer": torch_s("Adagrad", initial_accumulator_value=1.0),
        "schedule": {"name": "step", "stage_steps": 5},
    },
    "nadam": {"optimizer": torch_s("NAdam"), "schedule": own("Shaped"), "loss": own("make_l1")},
    "amsgrad": {"optimizer": torch_s("AdamW", amsgrad=True), "schedule": ONE_CYCLE},
    "soap": {"optimizer": {"_target_": "flowtrain.Soap"}, "loss": own("l1", scale=2)},
    "own": {"optimizer": own("Noisy", lr=1e-3), "schedule": own("Wandering")},
}


@pytest.mark.parametrize(
    ("name", "speed"),
    [
        *((name, "precision=float32") for name in ("rmsprop", "nadam", "own")),
        ("sgd", "precision=float16"),
        *(pytest.param(name, "channels_last=true", marks=pytest.mark.slow) for name in RESUMED),
        pytest.param("sgd", "precision=bfloat16", marks=pytest.mark.slow),
    ],
)
def test_a_resumed_run_ends_with_the_same_bits(cli, stop_at, name, speed):
    command = [*recipe(**RESUMED[name]), f"speed.{speed}", "train.steps=8"]
    code, _, error = cli("train", *command, "run_dir=b")
    assert code == 0, error
    stop_at(4, *command, "run_dir=a")
    assert "resuming from step 4" in cli("train", *command, "run_dir=a", "resume=auto")[1]
    assert differences(A, B) == []
    assert len(checkpoint_of(A)["optimizer"]["state"]) > 5 and not read_records(A)[-1]["skipped_steps"]


def test_a_scheduler_moves_rate_and_momentum_and_a_loss_s_own_weight_is_trained(stop_at):
    stop_at(4, *recipe(**RESUMED["sgd"]), "run_dir=a")
    optimizer = torch.optim.SGD([torch.zeros(1)], momentum=0.9)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=6)
    for _ in range(4):
        optimizer.step()
        scheduler.step()
    stored, earlier = checkpoint_of(A), checkpoint_of(A, "step_3.pt")
    expected = [optimizer.param_groups[0][key] for key in ("lr", "momentum")]
    groups = stored["optimizer"]["param_groups"]
    assert [[group["lr"], group["momentum"]] for group in groups] == [expected] * 3
    assert [group["weight_decay"] for group in groups] == [0.01, 0, 0]
    assert stored["loss"]["calls"] == 4 and stored["loss"]["log_scale"] != earlier["loss"]["log_scale"]
    assert_same(stored["model"]["frozen.weight"], earlier["model"]["frozen.weight"])


def test_the_built_in_parts_train_the_same_by_their_targets(cli):
    config = run_config()
    optimizer = vars(config.optimizer) | torch_s("AdamW")
    del optimizer["name"]
    loss = vars(config.loss) | {"_target_": "flowtrain.MultiscaleLoss"}
    schedule = vars(config.schedule) | {"_target_": "flowtrain.Schedule"}
    assert cli("train", *TINY, "run_dir=a")[0] == 0
    assert cli("train", *TINY, *given(loss=loss, optimizer=optimizer, schedule=schedule), "run_dir=b")[0] == 0
    assert_same(checkpoint_of(A)["model"], checkpoint_of(B)["model"])


@pytest.mark.parametrize("network", [PWCNet, PWCNetRecurrent, PWCNetSmall])
def test_our_networks_keep_the_groups_that_stored_checkpoints_have(network):
    model = network().to("meta")
    decayed = [id(layer.weight) for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    exempt = [id(weight) for weight in model.parameters() if id(weight) not in decayed]
    groups = build_optimizer(torch_s("SGD"), model, [], fused=True).param_groups
    assert [list(map(id, group["params"])) for group in groups] == [decayed, exempt]


def test_any_layer_s_weights_decay_but_no_bias_or_norm():
    layers = nn.Linear(2, 2), nn.Conv3d(2, 2, 1), nn.BatchNorm2d(2), nn.LayerNorm([2, 2])
    optimizer = build_optimizer(torch_s("SGD", weight_decay=0.1), nn.Sequential(*layers), [], fused=True)
    decayed, exempt = optimizer.param_groups
    assert list(map(id, decayed["params"])) == [id(layer.weight) for layer in layers[:2]]
    assert (decayed["weight_decay"], exempt["weight_decay"], len(exempt["params"])) == (0.1, 0, 6)


@pytest.mark.parametrize("values", [torch.ones(3, dtype=torch.cfloat), torch.ones(3, 2)[:, 0]])
def test_adam_updates_weights_that_its_fused_kernel_cannot(values):
    weight = nn.Parameter(values)
    optimizer = build_optimizer(torch_s("Adam", lr=0.25), nn.ParameterList([weight]), [], fused=True)
    weight.abs().sum().backward()
    optimizer.step()
    assert weight.abs().tolist() == pytest.approx([0.75] * 3)


def test_weights_that_the_optimizer_leaves_out_are_frozen(cli):
    code, output, _ = cli("train", *recipe(optimizer=own("only_the_last_layer", lr=0.1)), "run_dir=a")
    assert (code, "437 parameters, of which 427 are frozen" in output) == (0, True), output


@pytest.mark.parametrize("optimizer", [SGD, torch_s("SGD", momentum=0.9, fused=True), torch_s("Adam")])
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_skipped_step_leaves_no_trace_in_the_buffers(cli, stop_at, optimizer):
    command = [*recipe(loss=own("obedient"), optimizer=optimizer, schedule=ONE_CYCLE), "run_dir=a"]
    Path("nan").touch()
    stop_at(1, *command)
    stored = checkpoint_of(A)["model"]
    assert not any(stored[f"norm.{name}"].any() for name in ("running_mean", "num_batches_tracked"))
    assert stored["brightness"] == 0
    Path("nan").unlink()
    assert cli("train", *command, "resume=auto")[0] == 0
    assert [record["skipped_steps"] for record in read_records(A)] == [1, 0]
    assert checkpoint_of(A)["model"]["norm.num_batches_tracked"] == 5


@pytest.mark.parametrize(
    ("parts", "saved"), [({"loss": own("obedient")}, 4), ({"optimizer": own("Noisy", lr=1e-3)}, 3)]
)
@pytest.mark.slow
def test_a_run_whose_part_failed_late_is_mended_and_resumed_exactly(cli, after_step, parts, saved):
    assert cli("train", *recipe(**parts), "run_dir=b")[0] == 0
    after_step(4, Path("fail").touch)
    code, _, error = cli("train", *recipe(**parts), "run_dir=a")
    assert (code, "told to fail" in error, checkpoint_of(A)["step"]) == (2, True, saved)
    Path("fail").unlink()
    assert cli("train", *recipe(**parts), "run_dir=a", "resume=auto")[0] == 0
    assert differences(A, B) == []


@pytest.mark.parametrize(
    ("key", "part", "words"),
    [
        ("loss", own("per_pair"), "not the shape (2,)"),
        ("loss", own("number"), "not a float"),
        ("loss", own("detached"), "no gradient"),
        ("loss", own("three_arguments"), "cannot be called as loss(flows, batch)"),
        ("loss", {"_target_": "torch.nn.L1Loss"}, "called as loss(flows, batch)"),
        ("loss", {"_target_": "torch.nn.functional.l1_loss"}, "called as loss(flows, batch)"),
        ("loss", own("l1", scael=2), "scael"),
        ("loss", own("Learned", dump=True), "unexpected keyword argument 'dump'"),
        ("loss", own("Missing"), "Missing"),
        ("loss", own("l1", scale="x"), 'own_parts.py", line'),
        ("loss", own("overwrites"), "in the backward pass"),
        ("model", own("Odd", sparse=True), "sparse=False"),
        ("model", own("Odd", extra=3), "_extra_state is a range"),
        ("optimizer", torch_s("LBFGS"), "closure"),
        ("optimizer", torch_s("SGD", momentun=0.9), "momentun"),
        ("optimizer", torch_s("SGD", clip_norm="high"), "clip_norm must be above 0"),
        ("optimizer", {"_target_": "torch.nn.Identity"}, "expected a torch.optim.Optimizer"),
        ("optimizer", own("Noisy", lr=0.1, remembers_oddly=True), "odd is a deque"),
        ("schedule", {"_target_": f"{SCHEDULERS}.ReduceLROnPlateau"}, "needs a score"),
        ("schedule", {"_target_": f"{SCHEDULERS}.StepLR"}, "step_size"),
        ("schedule", ONE_CYCLE | {"total_steps": 4}, "ends after 4 steps, but train.steps is 6"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_no_run(cli, key, part, words):
    code, _, error = cli("train", *TINY, *given(**{key: part}), "run_dir=a")
    message = error[error.index("error: ") :]
    assert (code, message.startswith(f"error: {key}"), words in message) == (2, True, True), message
    assert len(message.splitlines()) <= 5 and "flowtrain/training" not in message and not A.exists()


def test_a_mistake_leaves_no_run_that_began_from_weights(cli):
    command = [*TINY, f"checkpoint={CHECKPOINT}", *given(loss=own("per_pair")), "run_dir=a"]
    assert "not the shape" in cli("train", *command)[2]
    assert not A.exists()


def test_an_extended_scheduler_follows_its_new_curve(cli):
    command = recipe(optimizer=SGD, schedule=ONE_CYCLE)
    cli("train", *command, "run_dir=a")
    cli("train", *command, "run_dir=b", "train.steps=12")
    code, _, error = cli("train", "resume=a", "trust_code=true", "train.steps=12")
    assert (code, "jumps to its new curve" in error) == (0, True), error
    extended, whole = (checkpoint_of(run, "step_9.pt")["optimizer"]["param_groups"] for run in (A, B))
    assert extended == whole


@pytest.mark.parametrize(
    ("optimizer", "words"),
    [
        (SGD | {"lr": 0.5}, "optimizer.lr=0.5 (the run has 0.01)."),
        (SGD | {"betas": [0.9, 0.999]}, "optimizer.betas=[0.9,0.999] (the run has <unset>)."),
        ({key: SGD[key] for key in SGD if key != "momentum"}, "momentum=<unset> (the run has 0.9)."),
        (torch_s("Adam"), "with optimizer._target_=torch.optim.Adam (the run has torch.optim.SGD)."),
    ],
)
def test_a_changed_part_is_refused_on_a_resume(cli, stop_at, optimizer, words):
    stop_at(1, *recipe(optimizer=SGD), "run_dir=a")
    assert words in cli("train", *recipe(optimizer=optimizer), "run_dir=a", "resume=auto")[2]


def test_code_that_no_longer_fits_the_checkpoint_is_named(cli, stop_at):
    stop_at(1, *recipe(loss=own("Learned")), "run_dir=a")
    Path("own_parts.py").write_text(Path("own_parts.py").read_text().replace("log_scale", "gain"))
    del sys.modules["own_parts"]
    code, _, error = cli("train", "resume=a", "trust_code=true")
    assert (code, "has their code changed?" in error, "gain" in error) == (2, True, True)


@pytest.fixture
def _fake_gpu(monkeypatch):
    for name, stand_in in fake_graphs.stand_ins().items():
        monkeypatch.setattr(torch.cuda, name, stand_in)


@pytest.mark.parametrize(
    ("parts", "with_update"),
    [
        ({}, True),
        ({"optimizer": own("Noisy", lr=0.1)}, False),
        ({"optimizer": SGD | {"fused": True}}, False),
        ({"schedule": ONE_CYCLE}, False),
    ],
)
@pytest.mark.usefixtures("_fake_gpu")
def test_a_user_s_update_is_never_recorded(parts, with_update):
    config = run_config(*given(**parts), "speed.cuda_graph=true")
    assert build_step(config, PWCNetSmall(), torch.device("cpu")).graphs._captures_update == with_update


@pytest.mark.usefixtures("_fake_gpu")
def test_a_replayed_step_follows_a_torch_optimizer_and_scheduler():
    parts = given(optimizer=SGD, schedule=ONE_CYCLE, loss=own("l1"))
    with allowing_winograd(False):
        replayed, plain = (metrics_of(*parts, f"speed.cuda_graph={on}", steps=5) for on in (True, False))
    torch.testing.assert_close(replayed, plain, rtol=1e-5, atol=0)


@pytest.mark.slow
def test_two_ranks_stay_in_step_and_equal_two_micro_batches(cli):
    parts = recipe(loss=own("Learned"), optimizer=own("Noisy", lr=1e-3))
    command = [*parts, "train.steps=12", "train.steps_per_epoch=12"]
    run_to_the_end([*command, "run_dir=a"], on_loopback(1, 2))
    assert cli("train", *command, "run_dir=b", "train.micro_batch_size=1")[0] == 0
    ranks, alone = checkpoint_of(A), checkpoint_of(B)
    statistics = ("running", "tracked", "brightness", "was_rare")  # these follow rank 0's pairs alone
    weights = [name for name in ranks["model"] if not any(word in name for word in statistics)]
    torch.testing.assert_close(*({name: run["model"][name] for name in weights} for run in (ranks, alone)))
    updates = [
        {at: int(one["large"]) for at, one in run["optimizer"]["state"].items()} for run in (ranks, alone)
    ]
    assert updates[0] == updates[1] and len(set(updates[0].values())) == 2  # the rare layer missed some steps

    assert_same(*(torch.load(f"rank_{rank}.pt") for rank in (0, 1)))


@pytest.mark.slow
def test_one_rank_s_mistake_stops_all_with_one_message():
    Path("fail1").touch()
    with Job([*recipe(loss=own("obedient")), "run_dir=a"], on_loopback(1, 2)) as job:
        assert job.finish(1).count("ValueError: told to fail") == 1
    assert not A.exists()
