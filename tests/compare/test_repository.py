import subprocess

import pytest
from lib.planted_commits import PlantedRepository, comment

from flowtrain.compare.project.copies import Copy, changed_files
from flowtrain.compare.project.repository import WORKING_TREE, Repository
from flowtrain.errors import FlowtrainError


def snapshot(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


def copy_of(repository, name, place, links=()):
    revision = repository.resolve(name) if name else WORKING_TREE
    return Copy(repository, revision, place, repository.untracked(), links)


def test_copies_hold_each_side_and_change_nothing(planted, tmp_path_factory):
    (planted.folder / ".gitattributes").write_text("kernels export-ignore\n")
    planted.commit("second", comment())
    planted.edit(comment(file="kernels/numbers.h"))
    (planted.folder / "configs/evaluate.yaml").unlink()
    before, repository = (
        snapshot(planted.folder),
        Repository(planted.folder / "flowtrain" / "ops", is_flowtrain=True),
    )
    a, b, c = (
        copy_of(repository, name, tmp_path_factory.mktemp("copy")) for name in ("HEAD~1", "HEAD", None)
    )
    assert changed_files(a, b) == [".gitattributes", "flowtrain/cli/train.py"]
    assert changed_files(b, c) == ["configs/evaluate.yaml", "kernels/numbers.h"]
    assert (
        subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=a.root, text=True).strip() == planted.base
    )
    assert snapshot(planted.folder) == before


def test_the_project_may_be_a_folder_of_a_larger_repository(planted, tmp_path_factory):
    (planted.folder / "inner").mkdir()
    planted.git("mv", "flowtrain", "configs", "kernels", "inner")
    planted.commit("move")
    copy = copy_of(
        Repository(planted.folder / "inner" / "kernels", is_flowtrain=True),
        "HEAD",
        tmp_path_factory.mktemp("copy"),
    )
    assert sorted(path.name for path in copy.root.glob("[!.]*")) == ["configs", "flowtrain", "kernels"]


def test_a_copy_has_untracked_files_and_neighbours_but_ignored_data_only_by_a_link(project, tmp_path_factory):
    for name in ("bench.py", "data/pairs.bin", "last.pt", "../beside/pairs.bin"):
        (project.folder / name).parent.mkdir(exist_ok=True)
        (project.folder / name).write_text(name)
    repository = Repository(project.folder, is_flowtrain=False)
    plain = copy_of(repository, "HEAD", tmp_path_factory.mktemp("copy"))
    assert sorted(path.name for path in plain.root.glob("[!.]*")) == [
        "bench.py",
        "descent.py",
        "model.py",
        "train.py",
    ]
    assert (plain.root / "../beside/pairs.bin").exists()
    linked = copy_of(repository, "HEAD", tmp_path_factory.mktemp("copy"), [project.folder / "data"])
    assert (linked.root / "data/pairs.bin").read_text() == "data/pairs.bin"


def test_linking_a_folder_of_code_leaves_each_side_its_own(project, tmp_path_factory):
    project.edit(("model.py", "", "# edited"))
    (project.folder / "new.py").touch()
    project.commit("second")
    copy = copy_of(
        Repository(project.folder, is_flowtrain=False),
        "HEAD~1",
        tmp_path_factory.mktemp("copy"),
        [project.folder],
    )
    assert "edited" not in (copy.root / "model.py").read_text() and not (copy.root / "new.py").exists()


def test_what_a_run_wrote_is_gone_before_the_next(project, tmp_path_factory):
    copy = copy_of(Repository(project.folder, is_flowtrain=False), "HEAD", tmp_path_factory.mktemp("copy"))
    before = {name: (copy.root / name).read_bytes() for name in copy.files()}
    for edit in ("out/last.pt", "model.py"):
        (copy.root / "out").mkdir()
        (copy.root / edit).write_text("written")
        copy.reset()
        assert {path.name: path.read_bytes() for path in copy.root.iterdir() if path.name != ".git"} == before


def test_a_submodule_is_at_the_side_s_own_commit(project, tmp_path_factory):
    inner = PlantedRepository(project.folder / "inner", {"layer.py": "old"})
    project.commit("adds it")
    inner.commit("second", ("layer.py", "old", "new"))
    project.commit("updates it")
    copies = (
        copy_of(Repository(project.folder, is_flowtrain=False), name, tmp_path_factory.mktemp("copy"))
        for name in ("HEAD~1", "HEAD")
    )
    assert [(copy.root / "inner/layer.py").read_text() for copy in copies] == ["old", "new"]


def test_any_name_of_a_commit_serves(planted):
    head = planted.commit("the second")
    planted.git("tag", "--annotate", "--message", "tag", "1234e56")
    planted.git("branch", "kernels")  # also a folder
    repository = Repository(planted.folder, is_flowtrain=True)
    for name in ("1234e56", "kernels", ":/second", head[:7], "@"):
        assert (repository.resolve(name).commit, repository.resolve(name).subject) == (head, "the second")
    for name in ("HEAD~9", "HEAD^{tree}", "--all", "HEAD~1..HEAD", "^HEAD", "", "0" * 40):
        with pytest.raises(FlowtrainError, match="no such revision"):
            repository.resolve(name)
