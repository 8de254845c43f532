from dataclasses import replace

import pytest
import yaml

from flowtrain import FlowtrainError
from flowtrain.cli.configuration import compose_config
from flowtrain.data.pipeline.augment_params import AugmentConfig
from flowtrain.paths import resource_dir
from flowtrain.training.config import RunConfig
from tests.helpers import CHECKPOINT, FIXTURES, TINY, run_config

CONFIGS = resource_dir("configs")
OWN = """experiment: chairs
data: things
data:
  root: ~/données, v=1
optimizer:
  name: adamw
  lr: 1e-5
validation:
augment.crop: [64, 96]
run_dir: 007
"""


def compose(*overrides):
    return compose_config("train", RunConfig, overrides)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_its_overrides(tmp_path, encoding):
    (path := tmp_path / "mon essai, v=1.YML").write_bytes(OWN.replace("\n", "\r\n").encode(encoding))
    typed = "experiment=chairs data=things optimizer.name=adamw optimizer.lr=1e-5"
    assert compose(f"config={path}") == compose(
        *typed.split(), "augment.crop=[64,96]", "run_dir=007", "data.root=~/données, v=1"
    )


def test_the_command_line_has_the_last_word_wherever_it_stands(tmp_path):
    (path := tmp_path / "own.yaml").write_text(OWN)
    config = compose("optimizer.lr=0.5", "optimizer=adam", "data=spring", f"config={path}")
    assert (config.optimizer.lr, config.optimizer.name, config.data.name) == (0.5, "adam", "spring")


@pytest.mark.parametrize(
    "option", ["experiment/pwcnet_plus", "experiment/chairs", "model/pwcnet_small", "data/kitti"]
)
def test_a_copy_of_a_built_in_file_means_the_same(option):
    group, name = option.split("/")
    assert compose(f"{group}={CONFIGS}/{option}.yaml") == compose(f"{group}={name}")


def test_a_file_for_a_group_replaces_the_experiments_choice(tmp_path):
    (tmp_path / "mild.yaml").write_text("noise: 0.01")
    augment = compose("experiment=chairs", f"augment={tmp_path}/mild.yaml").augment
    assert (augment.noise, augment.rotation_degrees, augment.crop) == (0.01, 0, [384, 448])


def test_a_group_on_the_command_line_replaces_a_files(tmp_path):
    (path := tmp_path / "own.yaml").write_text(
        "data: sintel,hd1k\ndata.split: all\naugment: {noise: 1, crop: [8, 9]}"
    )
    config = compose(f"config={path}", "data=chairs", "augment=none")
    assert (config.data.name, config.data.split, config.augment) == (
        "chairs",
        "auto",
        AugmentConfig(crop=[8, 9]),
    )
    assert compose(f"config={path}", "data=kitti").data.sets == ["kitti2012", "kitti2015"]


def test_the_order_of_files_on_the_command_line_does_not_matter(tmp_path):
    (tmp_path / "mild.yaml").write_text("noise: 0.01")
    (tmp_path / "rate.yaml").write_text("optimizer.lr: 0.5")
    files = [
        f"config={tmp_path}/rate.yaml",
        f"augment={tmp_path}/mild.yaml",
        f"experiment={CONFIGS}/experiment/things.yaml",
    ]
    assert compose(*files) == compose(*files[::-1])
    assert (compose(*files).optimizer.lr, compose(*files).augment.rotation_degrees) == (0.5, 0)


def test_copies_of_the_top_file_and_of_a_recipe_with_a_checkpoint():
    assert (
        compose(f"config={CONFIGS}/train.yaml", "model=pwcnet_small", "augment=colour").train
        == compose().train
    )
    start = f"checkpoint={CHECKPOINT}"
    assert compose(f"experiment={CONFIGS}/experiment/kitti.yaml", start) == compose("experiment=kitti", start)


def test_a_config_dir_wins_over_a_built_in_name(cli, capsys, tmp_path):
    (tmp_path / "own" / "experiment").mkdir(parents=True)
    (tmp_path / "own" / "experiment" / "chairs.yaml").write_text(
        "defaults: [chairs, override /loss: own]\nseed: 9"
    )
    (tmp_path / "own" / "loss").mkdir()
    (tmp_path / "own" / "loss" / "own.yaml").write_text("epsilon: 0.5")
    with pytest.raises(SystemExit, match="0"):
        cli("train", "--config-dir", "own", "experiment=chairs", "--show-config")
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["seed"], shown["train"]["steps"], shown["loss"]["epsilon"]) == (9, 1_200_000, 0.5)


def test_a_runs_config_repeats_the_run(cli, tmp_path):
    assert cli("train", *TINY, "train.steps=1", "run_dir=a")[0] == 0
    assert replace(compose("config=a/config.yaml"), run_dir=None) == run_config("train.steps=1")
    stored = compose(f"config={FIXTURES}/run_format_1/config.yaml")
    assert stored.model.name == "pwcnet_small"
    assert compose("config=a/config.yaml", "data=varied").data.generator.scenes == "varied"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\ntrain:\n  stps: 3", "line 3: unknown key train.stps; did you mean train.steps"),
        ("train:\n\tsteps: 3", "line 2: not valid YAML"),
        ("- seed", "key: value"),
        ("data: raft", "line 1: data=raft is unknown"),
        ("config: own.yaml", "includes itself"),
        (None, "No such file"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, monkeypatch, content, message):
    monkeypatch.chdir(tmp_path)
    if content:
        (tmp_path / "own.yaml").write_text(content)
    with pytest.raises(FlowtrainError, match=rf"own\.yaml.*{message}"):
        compose("config=own.yaml")


@pytest.mark.parametrize(
    ("text", "typed"),
    [
        ("data.name: synthetic", ["data.name=synthetic"]),
        ("data: {name: varied}\nexperiment: none", ["experiment=none", "data=varied"]),
        ("run_dir: 1.10\nfollows: 2024_01_05\nseed: 010", ["run_dir=1.10", "follows=2024_01_05", "seed=10"]),
        ("schedule: {milestones: [010, 020]}", ["schedule.milestones=[10,20]"]),
        (
            "train: {steps: 1e5}\nschedule.milestones: [2e4, 2.5e4]",
            ["train.steps=100000", "schedule.milestones=[20000,25000]"],
        ),
        (
            "shared: &a {lr: 0.5, clip_norm: 2}\noptimizer: {<<: *a, lr: 0.25}",
            ["optimizer.lr=0.25", "optimizer.clip_norm=2"],
        ),
        (
            "extra: &a {lr: 0.5, clip_norm: 2}\noptimizer: {<<: *a, lr: 0.25}",
            ["optimizer.lr=0.25", "optimizer.clip_norm=2", "+extra={lr:0.5,clip_norm:2}"],
        ),
        ("<<: [{seed: 1}, {seed: 2, device: cpu}]", ["seed=1", "device=cpu"]),
    ],
)
def test_a_file_means_what_the_same_keys_typed_mean(tmp_path, text, typed):
    (tmp_path / "own.yaml").write_text(text)
    assert compose(f"config={tmp_path / 'own.yaml'}") == compose(*typed)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 2: seed is set already, in line 1"),
        ("train: {steps: 1}\ntrain.steps: 2", "line 2: train.steps is set already"),
        ("train.steps: 1.5e0", "train.steps"),
        ("seed: " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("train: &a {<<: *a}", "nested too deeply"),
    ],
    ids=["twice", "twice in two forms", "a fraction", "brackets", "a merge of itself"],
)
def test_a_file_that_is_ambiguous_gets_a_short_error(cli, tmp_path, text, message):
    (tmp_path / "own.yaml").write_text(text)
    code, _, error = cli("train", "config=own.yaml")
    assert code == 2 and message in error and len(error) < 200


def test_a_section_with_a_target_arrives_as_written(tmp_path):
    (tmp_path / "net.yaml").write_text("_target_: my.Net\nwidth: 8\nhead: {rate: 1e-3, name: '7'}")
    (tmp_path / "optimizer").mkdir()
    (tmp_path / "optimizer" / "sgd.yaml").write_text("_target_: torch.optim.SGD\nlr: 0.1")
    typed = [f"model={tmp_path}/net.yaml", "optimizer=sgd", "model.width=4", "+optimizer.momentum=0.9"]
    config = compose_config("train", RunConfig, typed, str(tmp_path))
    assert config.model == {"_target_": "my.Net", "width": 4, "head": {"rate": 1e-3, "name": "7"}}
    assert config.optimizer == {"_target_": "torch.optim.SGD", "lr": 0.1, "momentum": 0.9}
