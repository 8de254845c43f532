import pytest
import torch

from flowtrain import PWCNet, load_model
from flowtrain.cli.configuration import compose_config
from flowtrain.models.loading import model_entries
from flowtrain.paths import resource_dir
from flowtrain.training.config import RunConfig
from tests.helpers import CHECKPOINT, TINY, read_records, run_config, write_dataset

RECIPES = {path.stem for path in resource_dir("configs").glob("experiment/*.yaml")} - {
    "base",
    "finetune",
    "none",
    "quickstart",
    "small",
    "unlabelled",
}


def recipe(name):
    return compose_config("train", RunConfig, [f"experiment={name}"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Every data set under one root, and a first stage's checkpoint."""
    folder = tmp_path_factory.mktemp("data sets")
    for name in (
        "chairs",
        "things",
        "things_val",
        "sintel_clean",
        "sintel_final",
        "kitti2012",
        "kitti2015",
        "hd1k",
    ):
        write_dataset(folder / name.partition("_")[0], name)
    torch.save(model_entries(PWCNet(normalize_features=True)), folder / "before.pt")
    return folder


@pytest.mark.parametrize("network", ["pwcnet_small", pytest.param("pwcnet", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", sorted(RECIPES))
def test_every_recipe_takes_steps_from_the_stage_before(cli, folder, name, network):
    follows, weights = recipe(name).follows, folder / "before.pt" if network == "pwcnet" else CHECKPOINT
    start = f"checkpoint={weights}" if follows else f"model={network}"
    short = "train.steps=2", "train.batch_size=4", "augment.crop=[48,48]", "validation.max_pairs=1"
    code, _, error = cli(
        "train", f"experiment={name}", f"data.root={folder}", *short, start, "device=cpu", "run_dir=a"
    )
    assert code == 0, error
    assert follows is None or follows in RECIPES
    assert read_records("a")[0]["train"]["loss"] > 0
    if follows:
        before, after = (next(load_model(path).parameters()) for path in (weights, "a"))
        assert 0 < (after - before).abs().max() < 1e-3


@pytest.mark.parametrize("name", sorted(RECIPES))
def test_every_published_recipe_sums_its_loss_and_has_its_kind_of_decay(name):
    config = recipe(name)
    assert (config.loss.reduction, config.loss.flow_unit) == ("sum", 20)
    expected = ("adamw", 1e-4, 1) if name.startswith("modern") else ("adam", 4e-4, None)
    assert (config.optimizer.name, config.optimizer.weight_decay, config.optimizer.clip_norm) == expected


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("things", {199_999: 1e-5, 200_000: 5e-6, 499_999: 1.25e-6}),
        ("sintel", {0: 3e-5, 149_999: 3e-5 / 1024, 150_000: 2e-5}),
        ("pwcnet_plus", {0: 5e-5, 45_000: 2.5e-5, 150_000: 3e-5, 365_000: 5e-6, 600_000: 5e-6}),
        ("pwcnet_plus_kitti", {150_000: 4e-5, 300_000: 2e-5, 450_000: 1e-5}),
        ("modern", {59_999: 4e-4, 630_000: 2e-4}),
    ],
)
def test_the_published_learning_rates(name, rates):
    config = recipe(name)
    fractions = {step: config.schedule.fraction_of_peak(step, config.train.steps) for step in rates}
    assert {step: config.optimizer.lr * fractions[step] for step in rates} == pytest.approx(rates)


def test_a_new_stage_starts_a_new_optimizer(cli):
    assert cli("train", *TINY, "schedule=stages", "schedule.stage_steps=4", "run_dir=a")[0] == 0
    assert torch.load("a/checkpoints/last.pt")["optimizer"]["state"][0]["step"] == 2


def test_a_later_stage_with_no_checkpoint_warns(cli):
    assert "go on from experiment=chairs" in cli("train", *TINY, "train.steps=1", "follows=chairs")[2]


def test_the_checkpoint_chooses_the_network_and_so_the_tuning(folder):
    assert run_config("experiment=sintel", f"checkpoint={CHECKPOINT}").model == load_model(CHECKPOINT).config
    quickstart = run_config(f"checkpoint={folder}/before.pt", "experiment=quickstart")
    assert quickstart.optimizer.lr == run_config("model=pwcnet").optimizer.lr
    assert run_config(f"checkpoint={folder}/before.pt").optimizer.name == "adamw"  # finetune's, for pwcnet


@pytest.mark.parametrize("override", ["model=pwcnet", "model.radius=7"])
def test_a_network_other_than_the_checkpoints_is_refused(cli, tmp_path, override):
    code, _, error = cli("train", *TINY, f"checkpoint={CHECKPOINT}", override)
    assert (code, override.partition("=")[0] in error, "last.pt" in error) == (2, True, True)
    assert not list(tmp_path.iterdir())
