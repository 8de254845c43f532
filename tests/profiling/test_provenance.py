import subprocess
from pathlib import Path

import pytest

from flowtrain.profiling import provenance
from flowtrain.profiling.provenance import describe_source
from tests.helpers import ROOT, run_config


@pytest.fixture
def git(tmp_path):
    def run(*arguments, **options):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, check=True, capture_output=True, **options
        ).stdout.decode()

    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels" / "old.cu").write_text("one\n")
    run("init")
    run("add", ".")
    run("commit", "-m", "Start")
    return run


def test_the_patch_restores_edited_and_new_source_files(git, tmp_path):
    (tmp_path / "scores.json").write_text("{}")
    assert describe_source(tmp_path) == ({"commit": git("rev-parse", "HEAD").strip(), "dirty": False}, b"")
    for name in ("old.cu", "new é.cu"):
        (tmp_path / "kernels" / name).write_text("two\n")
    source, patch = describe_source(tmp_path)
    git("stash", "--include-untracked")
    git("apply", input=patch)
    assert source["dirty"]
    assert [path.read_text() for path in (tmp_path / "kernels").iterdir()] == ["two\n"] * 2


def test_a_repository_round_the_installation_is_not_taken_for_ours(git, tmp_path):
    assert describe_source(tmp_path / "kernels")[0]["dirty"] is None


def test_secrets_beside_the_source_stay_out_of_the_patch(git, tmp_path):
    (tmp_path / ".env").write_text("")
    git("add", ".env")
    git("commit", "-m", "Add a template")
    (tmp_path / "configs").mkdir()
    for name in (
        ".env",
        "staged.json",
        "configs/.env",
        "configs/secrets.yaml",
        "configs/keys.py",
        "kernels/id_rsa",
    ):
        (tmp_path / name).write_text("hunter2\n")
    git("add", "staged.json")
    (tmp_path / "configs/mine.yaml").write_text("seed: 7\n")
    run_config(f"config={tmp_path / 'configs/mine.yaml'}")
    patch = describe_source(tmp_path)[1]
    assert b"hunter2" not in patch and b"+seed: 7" in patch


def test_a_built_in_config_counts_only_if_it_was_read(monkeypatch):
    monkeypatch.setattr(provenance, "_configs_read", [])
    run_config("loss=robust")
    names = ("configs/loss/robust.yaml", "configs/loss/multiscale_l2.yaml")
    assert [provenance._is_part_of_the_run(ROOT, Path(name)) for name in names] == [True, False]
