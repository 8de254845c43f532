"""The weights that come with the package. scripts/check_weights.py has the longer forms."""

import numpy as np
import pytest
import torch
from check_weights import FOLDERS, error
from lib.known_motion import leap_errors, letterbox_error, noise_error, patch_errors, shifted_error
from lib.known_occlusion import f1_score, generated_cases

from flowtrain import load_model, read_flow
from flowtrain.cli.configuration import compose_config
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from flowtrain.data.dis import dis_flow
from flowtrain.data.generator.synthetic import GeneratedPairs
from flowtrain.models.loading import SHIPPED
from flowtrain.training.checkpointing.config_changes import breaking_changes
from flowtrain.training.config import RunConfig
from tests.helpers import CHECKPOINT, moving_frames, write_frame


@pytest.fixture(scope="module", params=SHIPPED)
def predict(request):
    return load_model(request.param).predict


@pytest.fixture(scope="module")
def base():
    return load_model("flowtrain-base").predict


@pytest.mark.parametrize(("name", "experiment"), [("flowtrain-base", "base"), ("pwcnet-small", "small")])
def test_the_committed_recipe_is_the_one_that_made_them(name, experiment):
    stored = torch.load(SHIPPED[name], weights_only=True)
    recipe = compose_config("train", RunConfig, [f"experiment={experiment}"])
    assert breaking_changes(stored["config"] | {"checkpoint": None}, recipe) == []
    assert (stored["step"], load_model(name).config) == (recipe.train.steps, recipe.model)


@pytest.mark.parametrize(("shift", "most"), [((0, 0), 0.05), ((1, 0), 0.3), ((-19, 13), 0.3)])
def test_they_find_a_known_shift(predict, shift, most):
    assert shifted_error(predict, moving_frames(1, (128, 160))[0], *shift) < most


@pytest.mark.parametrize(("background", "shift"), [(255, 0), (255, 6), (0, 6)])
def test_they_follow_a_patch_on_a_plain_background(predict, background, shift):
    first, second = np.full((2, 160, 224, 3), background, np.uint8)
    first[60:92, 90:122] = second[60:92, 90 + shift : 122 + shift] = moving_frames(1, (32, 32))[0]
    assert np.linalg.norm(predict(first, second)[64:88, 94:118] - (shift, 0), axis=2).mean() < 0.5


def test_blank_frames_do_not_move(predict):
    assert np.abs(predict(*np.full((2, 96, 128, 3), 200, np.uint8))).max() < 0.01


def test_flowtrain_base_sees_no_motion_in_noise(base):
    assert noise_error(base, (192, 256)) < 0.2


@pytest.mark.parametrize("colour", [(0, 0, 0), (0, 177, 64)])
def test_flowtrain_base_leaves_a_plain_backdrop_still(base, colour):
    assert patch_errors(base, moving_frames(1, (192, 256))[0], colour)[1] < 0.3


def test_flowtrain_base_leaves_letterbox_bars_still(base):
    assert letterbox_error(base, moving_frames(1, (240, 320))[0], 8, 0) < 0.3


def test_flowtrain_base_follows_an_object_that_leaps_and_grows(base):
    pairs = GeneratedPairs((288, 416), 1, 2, held_out=True)
    assert leap_errors(base, pairs[0].first, pairs[1].first)[0] < 5


def test_flowtrain_base_finds_the_hidden_pixels_of_generated_scenes():
    assert f1_score(load_model("flowtrain-base"), generated_cases(6, (128, 160))) > 0.6


@pytest.mark.slow
def test_they_beat_dis_on_middlebury(predict, samples):
    pairs = list(open_dataset(DataConfig("middlebury", str(samples / FOLDERS["middlebury"])), "val").pairs)
    ours, theirs = (np.mean([error(one(p.first, p.second), p) for p in pairs]) for one in (predict, dis_flow))
    assert ours < theirs


def test_predict_uses_flowtrain_base_unless_told_otherwise(cli, tmp_path):
    paths = [write_frame(tmp_path / f"{n}.png", frame) for n, frame in enumerate(moving_frames(2))]
    assert "weights: flowtrain-base" in cli("predict", *paths, "output=motion.flo")[1]
    assert np.abs(read_flow("motion.flo")[0] - (1, 0)).mean() < 0.3


def test_a_file_of_that_name_comes_first(cli, tmp_path):
    (tmp_path / "pwcnet-small").write_bytes(CHECKPOINT.read_bytes())
    assert load_model("pwcnet-small").config.name == "pwcnet_small"


def test_a_folder_of_that_name_with_no_run_in_it_does_not(cli, tmp_path):
    (tmp_path / "pwcnet-small").mkdir()
    assert load_model("pwcnet-small").config.name == "pwcnet_recurrent"
    (tmp_path / "pwcnet-small" / "run.json").touch()
    assert "last.pt: cannot read" in cli("evaluate", "checkpoint=pwcnet-small")[2]


def test_a_network_s_name_in_their_place_is_put_right(cli):
    assert (
        "come with flowtrain are flowtrain-base and pwcnet-small"
        in cli("evaluate", "checkpoint=pwcnet_small")[2]
    )


@pytest.mark.parametrize(("rate", "warns"), [([], True), (["optimizer.lr=2e-4"], False)])
def test_fine_tuning_at_the_rate_of_training_from_scratch_gets_a_warning(cli, rate, warns):
    short = ["train.steps=1", "train.batch_size=1", "validation.every=0"]
    code, _, error = cli("train", "checkpoint=pwcnet-small", *short, *rate)
    assert (code, "to fine-tune, try 2e-4" in error) == (0, warns)
