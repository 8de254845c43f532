import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hydra.core.hydra_config import HydraConfig

from flowtrain import Hook
from tests import manual
from tests.helpers import FIXTURES, ROOT, TINY


@pytest.fixture
def printed(cli, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit, match="0"):
            cli(*arguments)
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("command", ["train", "evaluate", "predict"])
def test_cfg_job_prints_the_config_and_runs_nothing(printed, tmp_path, command):
    assert yaml.safe_load(printed(command, "--cfg", "job", "device=cpu"))["device"] == "cpu"
    assert not list(tmp_path.iterdir())


def test_what_cfg_job_prints_is_a_config_file_that_means_the_same(printed):
    Path("all.yaml").write_text(printed("train", "experiment=kitti", "--cfg", "job"))
    assert printed("train", "config=all.yaml", "--show-config") == printed(
        "train", "experiment=kitti", "--show-config"
    )


@pytest.mark.slow
def test_info_lists_the_user_s_files_too(tmp_path):
    (tmp_path / "mine.yaml").write_text("lr: 0.5")
    command = [sys.executable, "-m", "flowtrain", "train", "optimizer=mine.yaml", "--info"]
    output = subprocess.check_output(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, text=True
    )
    assert all(words in output for words in ("experiment/quickstart", "mine.yaml", "BasicSweeper", "lr: 0.5"))


def test_hydra_help_lists_hydra_s_groups(printed):
    assert "hydra/launcher: basic" in printed("train", "--hydra-help")


class Callback:
    def on_job_end(self, config, job_return):
        Path("seen").write_text(HydraConfig.get().runtime.output_dir)


def test_hydra_run_dir_is_the_run_s_directory_and_hydra_leaves_nothing_else(cli, tmp_path):
    callback = f"+hydra.callbacks.mine._target_={__name__}.Callback"
    assert cli("train", *TINY, "train.steps=1", "hydra.run.dir=é/seed_${seed}", callback)[0] == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["seen", "é"] and Path.cwd() == tmp_path
    assert Path("seen").read_text() == str(tmp_path / "é" / "seed_0")
    assert Path("é/seed_0/checkpoints/last.pt").exists() and not list(tmp_path.rglob(".hydra"))


class Asks(Hook):
    def after_step(self, step):
        Path("seen").write_text(HydraConfig.get().runtime.output_dir)


def test_hydra_s_output_dir_is_never_the_current_folder(cli, printed):
    error = cli("train", *TINY, "train.steps=1", f"hooks={__name__}.Asks")[2]
    assert "run_dir=DIR" in error and not Path("seen").exists()
    assert "output_dir: ???" in printed("train", "--cfg", "hydra", "--resolve")


def test_hydra_run_dir_may_be_in_a_file(printed):
    Path("own.yaml").write_text("hydra:\n  run:\n    dir: out/${now:%Y}")
    assert yaml.safe_load(printed("train", "config=own.yaml", "--show-config"))["run_dir"].startswith("out/2")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("train optimizer=ad", ["optimizer=adam", "optimizer=adamw"]),
        ("train model=pwcnet model.w", ["model.warp_tolerance="]),
        ("evaluate base", ["baseline="]),
        ("train seed=many se", []),
    ],
)
def test_tab_completes_keys_and_options(printed, monkeypatch, line, expected):
    monkeypatch.setenv("COMP_LINE", f"flowtrain {line}")
    assert printed("-sc", "query=bash").split() == expected


def test_tab_completes_commands(cli, monkeypatch):
    monkeypatch.setenv("COMP_LINE", "flowtrain e")
    assert cli("-sc", "query=bash")[1].split() == ["evaluate", "export"]


@pytest.mark.slow
def test_bash_completes_through_the_installed_command(wheel, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--target", tmp_path]
    subprocess.run([*pip, wheel], check=True)
    script = """eval "$(flowtrain -sc install=bash)"
    COMP_LINE="flowtrain train loss=r" COMP_CWORD=2; hydra_bash_completion; echo "${COMPREPLY[@]}" """
    environment = {"PYTHONPATH": str(tmp_path), "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.stdout.split() == ["loss=robust"]


def test_the_commands_of_the_page_on_settings_compose(cli, printed, tmp_path):
    manual.save_files("own-config.md", tmp_path)
    for name in ("first", "chairs"):
        shutil.copytree(FIXTURES / "run_format_1", tmp_path / "runs" / name)
    for command in manual.commands("own-config.md"):
        if "train.step=100" in command:
            assert cli(*command)[2] == "error: unknown key train.step; did you mean train.steps?\n"
            continue
        output = printed(*command, *([] if {"--cfg", "--show-config"} & set(command) else ["--show-config"]))
        assert ("lr: 0.001" in output) == ("mine" in " ".join(command))
