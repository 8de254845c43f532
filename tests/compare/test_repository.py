import pytest
from planted_commits import comment

from flowtrain.compare.repository import WORKING_TREE, Repository, changed_files
from flowtrain.errors import FlowtrainError


def snapshot(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


def test_exports_hold_each_side_and_change_nothing(planted, tmp_path):
    (planted.folder / ".gitattributes").write_text("kernels export-ignore\n")
    planted.commit("second", comment())
    planted.edit(comment(file="kernels/numbers.h"))
    for name in ("flowtrain/new.py", "untracked.flo"):
        (planted.folder / name).touch()
    (planted.folder / "configs/evaluate.yaml").unlink()
    before, repository = snapshot(planted.folder), Repository(planted.folder / "flowtrain" / "ops")
    for name, revision in zip(
        "abc", [*map(repository.resolve, ["HEAD~1", "HEAD"]), WORKING_TREE], strict=True
    ):
        repository.export(revision, tmp_path / name)
    assert changed_files(tmp_path / "a", tmp_path / "b") == [".gitattributes", "flowtrain/training/step.py"]
    assert changed_files(tmp_path / "b", tmp_path / "c") == [
        "configs/evaluate.yaml",
        "flowtrain/new.py",
        "kernels/numbers.h",
    ]
    assert snapshot(planted.folder) == before


def test_the_project_may_be_a_folder_of_a_larger_repository(planted, tmp_path):
    (planted.folder / "inner").mkdir()
    planted.git("mv", "flowtrain", "configs", "kernels", "inner")
    planted.commit("move")
    repository = Repository(planted.folder / "inner" / "kernels")
    repository.export(repository.resolve("HEAD"), tmp_path / "a")
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == ["configs", "flowtrain", "kernels"]


def test_any_name_of_a_commit_serves(planted):
    head = planted.commit("the second")
    planted.git("tag", "--annotate", "--message", "tag", "1234e56")
    planted.git("branch", "kernels")  # also a folder
    repository = Repository(planted.folder)
    for name in ("1234e56", "kernels", ":/second", head[:7], "@"):
        assert (repository.resolve(name).commit, repository.resolve(name).subject) == (head, "the second")
    for name in ("HEAD~9", "HEAD^{tree}", "--all", "HEAD~1..HEAD", "^HEAD", "", "0" * 40):
        with pytest.raises(FlowtrainError, match="no such revision"):
            repository.resolve(name)
