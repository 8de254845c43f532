import itertools

import pytest
import yaml

from flowtrain.cli.configuration import compose_config
from flowtrain.paths import resource_dir
from flowtrain.training.config import RunConfig
from tests.helpers import TINY, run_config


def options_of(group):
    paths = resource_dir("configs").glob(f"{group}/*.yaml")
    return sorted(f"{group}={path.stem}" for path in paths if path.stem != "mixture")  # which needs its sets


# A composition takes a while, so each one tries an option of every group.
GROUPS = sorted({path.name for path in resource_dir("configs").glob("*/") if path.is_dir()} - {"experiment"})
CHOICES = [" ".join(filter(None, row)) for row in itertools.zip_longest(*map(options_of, GROUPS))]


@pytest.mark.parametrize("options", [*CHOICES, *options_of("experiment")])
def test_every_shipped_option_fits_the_schema(options):
    assert isinstance(compose_config("train", RunConfig, options.split()), RunConfig)


def test_the_chairs_experiment_is_the_papers_recipe():
    config = compose_config("train", RunConfig, ["experiment=chairs"])
    assert (config.model.name, config.model.normalize_features) == ("pwcnet", True)
    assert (config.augment.crop, config.train.batch_size, config.train.steps) == ([384, 448], 8, 1_200_000)
    assert (config.optimizer.name, config.optimizer.lr, config.loss.reduction) == ("adam", 1e-4, "sum")


def test_the_quickstart_lowers_its_rate_for_the_full_network():
    assert run_config("model=pwcnet").optimizer.lr < run_config().optimizer.lr / 10
    assert run_config("model=pwcnet", "optimizer.lr=0.5").optimizer.lr == 0.5


@pytest.mark.parametrize(
    "paths",
    [("a=b", "a,b", "données 1"), ("1e5", "007", "true"), ("[x]", "it's", "a\\b\\"), ("~/x", "a(1)", "a")],
)
def test_a_path_needs_no_inner_quotes(paths):
    keys = "run_dir", "data.root", "data.split_file"
    config = run_config("data=chairs", *(f"{key}={path}" for key, path in zip(keys, paths, strict=True)))
    assert (config.run_dir, config.data.root, config.data.split_file) == paths


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stps=3", "did you mean train.steps"),
        ("+lrr=1", "optimizer.lr"),
        ("model=raft", "pwcnet, pwcnet_far, pwcnet_recurrent, pwcnet_small"),
        ("model.name=pwcnet", "model.name"),
        ("train.steps=many", "train.steps"),
        ("train.steps=1.5", "train.steps"),
        ("train.steps=0", "train.steps"),
        ("train.steps=null", "train.steps"),
        ("train.steps=", "train.steps"),
        ("train=3", "train must be"),
        ("seed=1,2", "seed"),
        ("seed=-1", "seed"),
        ("optimizer.lr=inf", "optimizer.lr"),
        ("optimizer.lr=${nothing}", "optimizer.lr"),
        ("augment.crop=[64,64,3]", "augment.crop"),
        ("augment.crop=64", "augment.crop"),
        ("augment.crop=[2,2]", "augment.crop"),
        ("augment.crop=[64,64", "augment.crop"),
        ("augment.crop=[a,b]", "augment.crop"),
        ("augment.crop=[[1],[2]]", "augment.crop"),
        ("augment.horizontal_flip=2", "augment.horizontal_flip"),
        ("loss.level_weights=[0,1,0]", "loss.level_weights"),
        ("data.root=somewhere", "add data="),
        ("data.split=test", "data.split"),
        ("validation.root=somewhere", "validation.data"),
        ("device=gpu", "device"),
        ("device=cuda:99", "device=cuda:99"),
        ("backend=cuda", "'cuda'"),
        ("steps", "key=value"),
    ],
)
def test_a_mistake_is_named_in_one_line_and_leaves_no_run(cli, tmp_path, override, message):
    code, _, error = cli("train", *TINY, override)
    assert code == 2
    assert message in error
    assert error.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_key_of_the_other_model_is_refused(cli):
    code, _, error = cli("train", "model=pwcnet", "model.radius=2")
    assert code == 2
    assert "model.radius" in error


def test_show_config_prints_the_result(cli, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli("train", "seed=5", "--show-config", "train.steps=7")
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["seed"], shown["train"]["steps"]) == (5, 7)
