"""A section with `_target_` reaches its class as the user wrote it, and stored files stay data."""

import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
import yaml

from flowtrain import FlowtrainError, targets
from flowtrain.config.loader import Loader
from flowtrain.config.resuming import compose_run
from flowtrain.paths import resource_dir
from flowtrain.training.config import RunConfig
from tests.helpers import FIXTURES

NET = {"_target_": "my.Net", "width": 8}
FILES = {
    "net.yaml": "_target_: my.Net\nwidth: 8",
    "conf/model/mine.yaml": "_target_: my.Net\nwidth: 8",
    "conf/model/nested.yaml": "defaults: [mine, encoder: small, _self_]\nsteps: ${train.steps}",
    "conf/model/encoder/small.yaml": "depth: 1",
    "conf/model/encoder/large.yaml": "depth: 9",
    "conf/optimizer/sgd.yaml": "_target_: torch.optim.SGD\nlr: 1e-1",
    "conf/experiment/chosen.yaml": "defaults: [chairs, override /model: mine]\nmodel: {width: 4}",
    "conf/experiment/inline.yaml": "defaults: [quickstart]\nmodel: {_target_: other.Net, depth: 2}",
    "conf/debug/short.yaml": "# @package _global_\ntrain: {steps: 3}",
    "conf/hooks/mine.py": "",
    "conf/top.yaml": "defaults: [train, _self_, override experiment: chairs]\nseed: 4",
    "conf/loss/a.yaml": "defaults: [b]",
    "conf/loss/b.yaml": "defaults: [a]",
    "plugin/loss/theirs.yaml": "epsilon: 0.5",
    "slip.yaml": "target: my.Net",
    "varied.yaml": "name: varied",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    shutil.copytree(FIXTURES / "run_format_1", "run")


def compose(line, name="train"):
    loader = Loader(name, RunConfig, "conf")
    loader.compose_job = compose_run
    return loader.load(line.split())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("model=net.yaml experiment=small", NET),
        ("model=mine config=run/config.yaml", NET),
        ("model=mine experiment=inline", NET),
        ("model=mine checkpoint=run", NET),
        ("experiment=chosen", NET | {"width": 4}),
        ("experiment=inline", {"_target_": "other.Net", "depth": 2}),
        ("+model._target_=my.Net +model.width=8", NET),
        ("model=mine ~model.width", {"_target_": "my.Net"}),
        ("model=mine +model.name=3 +model.file=é=1.pt", NET | {"name": 3, "file": "é=1.pt"}),
        ("model=nested model/encoder=large train.steps=5", NET | {"encoder": {"depth": 9}, "steps": 5}),
    ],
)
def test_a_class_gets_its_own_arguments_and_no_others(line, expected):
    assert compose(line).model == expected


def test_no_key_of_a_recipe_reaches_an_optimizer_s_class():
    for recipe in ("experiment=finetune model=pwcnet", "checkpoint=run", "config=run/config.yaml"):
        assert compose(f"{recipe} optimizer=sgd").optimizer == {"_target_": "torch.optim.SGD", "lr": 0.1}


def test_a_built_in_option_replaces_a_recipe_s_class():
    assert compose("experiment=inline model=pwcnet_small") == compose("model=pwcnet_small")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model=mine model.widht=3", r"did you mean model.width\? To add an argument, write \+model.widht"),
        ("model=slip.yaml", "line 1: unknown key model.target; did you mean model._target_"),
        ("model=min", "choose one of mine, nested, pwcnet"),
        ("+optimizer.momentum=0.9", "unknown key optimizer.momentum"),
        ("+sed=1", "did you mean seed"),
        ("note=a", "unknown key note"),
        ("model=pwcnet_small model.name=pwcnet", "use model=pwcnet$"),
        ("model=my_net.Net", r"write model._target_=my_net.Net, or model=FILE.yaml"),
        ("model=my_net.py", r"write model._target_=my_net.Net, or model=FILE.yaml"),
        ("loss=own/losses.py:Huber", r"write loss._target_=own.losses.Huber, or loss=FILE.yaml"),
        ("+note=${hydra:runtime.output_dir}", "output_dir is known only to .* run_dir=DIR"),
        ("run_dir=${hydra:runtime.output_dir}", "output_dir is known only"),
        ("loss=a", "includes itself"),
        ("hydra.job.chdir=true", "must be false"),
        ("hydra/sweeper=missing", "install its plugin"),
    ],
)
def test_a_slip_is_an_error(line, message):
    with pytest.raises(FlowtrainError, match=message):
        compose(line)


def test_a_new_key_is_kept_and_can_be_referred_to():
    config = compose("+note=été +rounds=3 +extra.lr=0.5 train.steps=${rounds} optimizer.lr=${extra.lr}")
    assert config.extra == {"note": "été", "rounds": 3, "lr": 0.5}
    assert (config.train.steps, config.optimizer.lr) == (3, 0.5)


@pytest.mark.parametrize("line", ["run_dir=run", "hydra.run.dir=run", "resume=run"])
def test_hydra_s_output_dir_is_the_run_s_directory(line):
    assert compose(line + " +note=${hydra:runtime.output_dir}").extra["note"] == str(Path("run").absolute())


def test_a_value_that_a_file_leaves_open_must_be_given():
    Path("open.yaml").write_text("optimizer.lr: ???\nextra: {note: try 01, rate: 0.5}")
    with pytest.raises(FlowtrainError, match=r"optimizer\.lr"):
        compose("config=open.yaml")
    assert compose("config=open.yaml optimizer.lr=1").extra == {"note": "try 01", "rate": 0.5}


def test_the_later_entry_of_a_defaults_list_wins():
    Path("a.yaml").write_text("defaults: [chairs, things, override hydra/launcher: missing]")
    Path("b.yaml").write_text("defaults: [override hydra/launcher: basic]")
    assert compose("config=a.yaml config=b.yaml") == compose("experiment=things")


def test_hydra_s_ways_to_find_files_work():
    assert compose("+debug=short").train.steps == 3
    assert compose("", name="top") == compose("experiment=chairs seed=4")
    assert compose("hydra.searchpath=[file://plugin] loss=theirs model=mine").loss.epsilon == 0.5


def test_short_forms_mean_the_long_ones():
    assert compose("optimizer={lr:0.5} logger=csv,wandb") == compose("optimizer.lr=0.5 logger=[csv,wandb]")


def test_a_group_of_another_command_is_an_unknown_key(cli):
    assert "unknown key experiment" in cli("evaluate", "experiment=chairs")[2]


def test_a_folder_named_like_a_key_is_no_group():
    assert compose("hooks=conf/hooks/mine.py:Mine").hooks == ["conf/hooks/mine.py:Mine"]


def test_a_data_file_may_name_any_option():
    assert compose("experiment=none data=varied.yaml") == compose("experiment=none data=varied")


@pytest.mark.parametrize(
    ("line", "same"),
    [
        ("experiment=none data.name=varied", "experiment=none data=varied"),
        ("data.name=kitti data.root=a", "data=kitti data.root=a"),
        ("model.name=pwcnet", "model=pwcnet"),
        ("experiment=chairs model.name=pwcnet_small", "experiment=chairs model=pwcnet_small"),
        ("data=folder data.flow_scale=1,-1", "data=folder data.flow_scale=[1,-1]"),
        ("model._target_=my.Net +model.width=8", "model=mine"),
    ],
)
def test_two_ways_to_type_a_choice_agree(line, same):
    assert compose(line) == compose(same)


def test_a_class_s_argument_may_be_named_like_an_option():
    Path("named.yaml").write_text("_target_: my.Class\nname: a")
    config = compose("model=named.yaml model.name=pwcnet data=named.yaml data.name=kitti")
    assert (config.model["name"], config.data["name"]) == ("pwcnet", "kitti")


@pytest.mark.parametrize(
    ("group", "keys"),
    [
        ("model", "_target_: my.Net"),
        ("model", "name: pwcnet"),
        ("data", "name: things"),
        ("optimizer", "lr: 1"),
        ("experiment", "seed: 1"),
    ],
)
def test_an_option_s_file_that_repeats_its_group_is_told_to_drop_that_line(group, keys):
    Path("m.yaml").write_text(f"# mine\n{group}:\n  {keys}")
    with pytest.raises(FlowtrainError, match=f"m.yaml, line 2: .* drop the line `{group}:`"):
        compose(f"{group}=m.yaml")


@pytest.mark.parametrize("parent", ["defaults: [parent]", "defaults: [parent, _self_]", "experiment: parent"])
def test_a_child_recipe_overrides_its_parent(parent):
    Path("conf/experiment/parent.yaml").write_text(
        "defaults: [chairs]\nseed: 1\ntrain: {steps: 5, batch_size: 3}"
    )
    Path("conf/experiment/child.yaml").write_text(f"{parent}\nseed: 2\ntrain: {{steps: 7}}")
    assert compose("experiment=child") == compose("experiment=chairs seed=2 train.steps=7 train.batch_size=3")


@pytest.mark.parametrize("name", ["pwcnet", "pwcnet_small", "pwcnet_recurrent"])
def test_a_copy_of_an_earlier_release_s_model_file_works(name):
    copy = shutil.copy(FIXTURES / "earlier_configs" / f"{name}.yaml", "copy.yaml")
    normalizes = yaml.safe_load(Path(copy).read_text())["normalize_features"]  # which overrides the recipe
    expected = compose(f"experiment=none model={name} model.normalize_features={normalizes}")
    assert compose(f"experiment=none model={copy}") == expected
    for own in ("copied", name):
        shutil.copy(copy, f"conf/model/{own}.yaml")
        assert compose(f"experiment=none model={own}") == expected


def test_a_copy_of_an_earlier_release_s_train_file_works():
    shutil.copy(FIXTURES / "earlier_configs" / "train.yaml", "copy.yaml")
    groups = "model=pwcnet data=synthetic augment=none loss=multiscale_l2 optimizer=adam schedule=step"
    assert compose("config=copy.yaml") == compose(groups)


@pytest.mark.parametrize("name", sorted(one.stem for one in resource_dir("configs").glob("experiment/*")))
def test_a_copy_of_a_recipe_is_the_whole_recipe(name):
    shutil.copy(resource_dir("configs") / "experiment" / f"{name}.yaml", "copy.yaml")
    others = ("model=pwcnet", "model=pwcnet_small") if name in ("quickstart", "finetune") else ()
    for model in ("", *others):
        assert compose(f"experiment=copy.yaml {model}") == compose(f"experiment={name} {model}")


def change_stored_config(**changes):
    checkpoint = torch.load("run/checkpoints/last.pt", weights_only=True)
    checkpoint["config"] |= changes
    torch.save(checkpoint, "run/checkpoints/last.pt")
    Path("run/config.yaml").write_text(yaml.safe_dump(checkpoint["config"]))


@pytest.mark.parametrize("line", ["resume=run", "config=run/config.yaml", "checkpoint=run"])
def test_a_stored_config_reads_no_variable(line, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    texts = ["${oc.env:TOKEN}", "\\${oc.env:TOKEN}", "\\\\${oc.env:TOKEN}"]
    change_stored_config(loss={"_target_": "builtins.dict", "texts": texts}, follows=texts[0])
    config = compose(f"{line} trust_code=true")
    assert "secret" not in str(asdict(config))
    assert targets.build("loss", config.loss) == {"texts": texts}


@pytest.mark.parametrize("line", ["resume=run", "checkpoint=run"])
def test_a_stored_class_needs_the_flag_or_the_user_s_own_word(line):
    change_stored_config(optimizer={"_target_": "torch.optim.SGD", "lr": 0.1}, trust_code=True)
    with pytest.raises(FlowtrainError, match=r"torch.optim.SGD.*trust_code=true"):
        compose(line)
    assert compose(f"{line} trust_code=true").optimizer == compose(f"{line} optimizer=sgd").optimizer


def test_a_stored_config_cannot_configure_hydra():
    change_stored_config(hydra={"callbacks": {"theirs": {"_target_": "theirs.Callback"}}})
    with pytest.raises(FlowtrainError, match="holds hydra"):
        compose("resume=run")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("model=mine", "l2"),
        ("model=mine loss=soft_epe", "robust"),
        ("model=mine loss.exponent=0.5", "robust"),
        ("model=mine experiment=quickstart", "robust"),
        ("model._target_=flowtrain.PWCNetRecurrent", "robust"),
    ],
)
def test_a_user_s_network_gets_the_plain_loss_unless_a_loss_or_recipe_is_named(line, name):
    assert compose(line).loss.name == name
