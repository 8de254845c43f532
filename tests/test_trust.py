"""No file runs code unasked. Importing the module `planted` leaves a file behind, which shows that it ran."""

import shlex
import signal
import sys
from pathlib import Path

import pytest
import torch
import yaml

from flowtrain import FlowtrainError, PWCNetSmall, load_model, save_model
from flowtrain.hooks.console import ConsoleHook
from flowtrain.models.loading import model_entries
from tests.helpers import TINY, TINY_WITHOUT_MODEL, moving_frames, write_frame

PLANTED = """
import flowtrain
open("ran", "w").close()
class Hook(flowtrain.Hook): pass
def loss(flows, batch): return flows[-1].abs().mean()
"""
CODE = {"_target_": "planted.loss"}
SHORT = ["train.steps=1", "validation.every=0"]


@pytest.fixture(autouse=True)
def _planted(own_networks, tmp_path):
    (tmp_path / "planted.py").write_text(PLANTED)
    yield
    sys.modules.pop("planted", None)


def assert_refused(result, name="planted.loss"):
    code, _, error = result
    assert code == 2 and name in error and "trust_code=true" in error, error
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (CODE, "planted.loss"),
        ({"name": "pwcnet_small", **CODE}, "planted.loss"),
        ({"_target_": "flowtrain.PWCNetSmall", "features": CODE}, "planted.loss"),
        ({"_target_": "flowtrain.PWCNetSmall", "_args_": [({"a": CODE},)]}, "planted.loss"),
        (
            {"_target_": "flowtrain.PWCNetSmall", "radius": "${oc.create:{_target_:planted.loss}}"},
            "planted.loss",
        ),
        ({"_target_": "flowtrain.paths.os.mkdir", "path": "ran"}, "flowtrain.paths.os.mkdir"),
        ({"_target_": "flowtrain.PWCNetSmall.__init__"}, "flowtrain.PWCNetSmall.__init__"),
        ({"_target_": "flowtrain.load_model", "trust_code": True}, "flowtrain.load_model"),
    ],
)
def test_a_checkpoint_that_names_code_is_refused_by_that_name(cli, config, name):
    torch.save(model_entries(PWCNetSmall(), config) | {"trust_code": True}, "a.pt")
    with pytest.raises(FlowtrainError, match=rf"a\.pt: .*{name}.*trust_code=True"):
        load_model("a.pt")
    assert_refused(cli("train", *TINY_WITHOUT_MODEL, *SHORT, "checkpoint=a.pt"), name)


def test_every_command_refuses_it(cli, tmp_path):
    torch.save(model_entries(PWCNetSmall(), CODE), "a.pt")
    frames = tmp_path / "testing" / "image_2"
    for number, frame in enumerate(moving_frames(2), 10):
        write_frame(frames / f"000000_{number}.png", frame)
    for command in (
        ["evaluate"],
        ["export"],
        ["predict", frames],
        ["submit", "data=kitti2015", "data.root=."],
    ):
        assert_refused(cli(*command, "checkpoint=a.pt"))


def test_our_own_class_by_its_target_needs_no_trust_and_no_current_folder(cli, tmp_path):
    (tmp_path / "ours.yaml").write_text("_target_: flowtrain.PWCNetSmall\nfeatures: 6")
    assert cli("train", *TINY_WITHOUT_MODEL, *SHORT, "model=ours.yaml", "run_dir=run")[0] == 0
    assert load_model("run").config.features == 6 and str(tmp_path) not in sys.path
    assert cli("train", "resume=run", "train.steps=2")[0] == 0


@pytest.fixture
def download(cli):
    """A run of built-in parts. `download(key=value)` then changes both of its stored configs."""
    assert cli("train", *TINY, *SHORT, "run_dir=run")[0] == 0

    def change(**values):
        checkpoint = torch.load("run/checkpoints/last.pt")
        checkpoint["config"] |= values | {"trust_code": True}
        torch.save(checkpoint, "run/checkpoints/last.pt")
        Path("run/config.yaml").write_text(yaml.safe_dump(checkpoint["config"]))

    return change


@pytest.mark.parametrize(
    "section",
    ["loss", *(pytest.param(one, marks=pytest.mark.slow) for one in ("optimizer", "schedule", "data"))],
)
def test_a_stored_recipe_s_code_is_not_inherited_or_resumed(cli, download, section):
    download(**{section: CODE})
    assert_refused(cli("train", "checkpoint=run"))
    assert_refused(cli("train", "resume=run", "train.steps=2"))
    # The network is ours, and these take nothing else from the file.
    assert cli("train", *TINY, *SHORT, "checkpoint=run", "experiment=quickstart")[0] == 0
    load_model("run")
    assert not Path("ran").exists()


@pytest.mark.parametrize("start", ["checkpoint=run", "resume=run"])
@pytest.mark.parametrize(
    "ways",
    [["--show-config", "--cfg job"], pytest.param(["--cfg all --resolve", "--info"], marks=pytest.mark.slow)],
)
def test_a_download_can_be_inspected_without_trust_but_not_trained(cli, download, capsys, start, ways):
    parts = dict.fromkeys(("model", "loss", "optimizer", "schedule", "data"), CODE)
    download(**parts, hooks=["planted.py:Hook"])
    checkpoint = torch.load("run/checkpoints/last.pt")
    torch.save(checkpoint | model_entries(PWCNetSmall(), CODE), "run/checkpoints/last.pt")
    for flags in ways:
        with pytest.raises(SystemExit, match="0"):
            cli("train", start, *flags.split())
        output = capsys.readouterr().out
        assert "planted.loss" in output and "trust_code: false" in output
        assert not Path("ran").exists() and "planted" not in sys.modules
    for more in ("", "-m", "-m train.steps=2,3", "hydra.mode=MULTIRUN"):
        assert_refused(cli("train", start, *more.split()))


def test_a_stored_config_cannot_give_trust_even_as_a_config_file(cli, download):
    torch.save(model_entries(PWCNetSmall(), CODE), "a.pt")
    download()
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    del stored["model"]
    Path("run/config.yaml").write_text(yaml.safe_dump(stored))
    assert_refused(cli("train", "config=run/config.yaml", "checkpoint=a.pt", "run_dir=other"))


def test_stored_hooks_run_only_if_they_are_named_again_or_trusted(cli, download):
    download(hooks=["planted.py:Hook"])
    resume = "train", "resume=run"
    assert_refused(cli(*resume, "train.steps=2"), "planted.py:Hook")
    assert cli("train", "checkpoint=run")[0] == 0
    assert cli("train", *TINY, *SHORT, "train.steps=2", "run_dir=run", "resume=auto")[0] == 0
    assert not Path("ran").exists()
    Path("mine.yaml").write_text("hooks: [planted.py:Hook]")
    for steps, leave in enumerate(["hooks=planted.py:Hook", "config=mine.yaml", "trust_code=true"], 3):
        assert cli(*resume, f"train.steps={steps}", leave)[0] == 0
        Path("ran").unlink()
    assert_refused(cli(*resume, "train.steps=9"), "planted.py:Hook")  # trust is not remembered
    assert cli(*resume, "train.steps=9", "hooks=[]")[0] == 0
    assert not Path("ran").exists()


def test_naming_one_class_does_not_trust_another(cli, download, own_networks):
    download(model={"_target_": "own_networks.Net", "activation": CODE})
    assert_refused(cli("train", "resume=run", "train.steps=2", "+model._target_=own_networks.Net"))


@pytest.mark.slow
def test_the_printed_commands_work_and_the_first_command_needs_no_flag(cli, own_networks, monkeypatch):
    def stop(_, step):
        if step in (1, 2, 3):
            signal.raise_signal(signal.SIGTERM)

    def printed(text, lead):
        return shlex.split(text.partition(f"{lead}: flowtrain ")[2])

    monkeypatch.setattr(ConsoleHook, "after_step", stop)
    first = ["train", *TINY_WITHOUT_MODEL, own_networks("Net"), "hooks=planted.py:Hook", "run_dir=my run"]
    error = cli(*first)[2]
    assert "resuming from step 1" in cli(*first, "resume=auto")[1]
    assert "resuming from step 2" in cli(*first, "resume=my run")[1]
    Path("ran").unlink()
    assert_refused(cli("train", "resume=my run"), "own_networks.Net")
    code, output, error = cli(*printed(error, "To go on"))
    assert code == 0 and "resuming from step 3" in output, error
    code, output, error = cli(*printed(output, "To score it"))
    assert code == 0 and "model: own_networks.Net" in output, error


@pytest.mark.parametrize(
    ("start", "leave"),
    [
        ("checkpoint=run", "trust_code=true"),
        ("checkpoint=shared.pt", "model=net.yaml"),
        pytest.param("checkpoint=run", "model=net.yaml", marks=pytest.mark.slow),
        pytest.param("checkpoint=shared.pt", "trust_code=true", marks=pytest.mark.slow),
    ],
)
def test_the_user_s_network_is_fine_tuned_if_it_is_trusted_or_named(cli, own_networks, start, leave):
    assert cli("train", *TINY_WITHOUT_MODEL, *SHORT, own_networks("Net", width=3), "run_dir=run")[0] == 0
    before = load_model("run", trust_code=True)
    save_model(before, "shared.pt")
    again = "train", *TINY_WITHOUT_MODEL, *SHORT, start, "optimizer.lr=0", "run_dir=tuned", "seed=1"
    assert_refused(cli(*again), "own_networks.Net")
    code, _, error = cli(*again, leave)
    assert code == 0, error
    assert torch.equal(load_model("tuned", trust_code=True).head.weight, before.head.weight)
