"""A measured script never changes a file of the user's."""

import subprocess
import sys

import pytest

from flowtrain.compare.project.sides import SideError

START = """import io, os, pathlib, shutil, subprocess, sys
path = sys.argv[1]
open('new', 'w').write('ten steps')
"""
TORCH = """import numpy, torch, safetensors.torch
for save in (torch.save, safetensors.torch.save_file):
    save({"w": torch.ones(2)}, path)
assert safetensors.torch.load_file(path)["w"].sum() == 2
torch.jit.script(torch.nn.ReLU()).save(path)
assert torch.jit.load(path).original_name == "ReLU"
torch.save(7, pathlib.Path(path))
assert torch.load(path, mmap=True) == 7
numpy.ones(2).tofile(path)
"""


# Saves as Lightning and Hugging Face do, and prints what it then finds.
CHECKPOINTING = """import glob, os, pathlib, shutil, subprocess, sys, tempfile, torch
os.chdir(sys.argv[1])
os.mkdir("run")
open("run/log", "w").close()
os.makedirs("run/best", exist_ok=True)
torch.ones(1, requires_grad=True).backward()
for step in (1, 2, 3):
    pathlib.Path(f"tmp-{step}/more").mkdir(parents=True)
    torch.save(step, f"tmp-{step}/more/weights")
    subprocess.run([sys.executable, "-c", f"open('tmp-{step}/state.json', 'w').write('{step}')"], check=True)
    os.rename(f"tmp-{step}", f"step-{step}")
    for old in sorted(glob.glob("step-*"))[:-2]:
        shutil.rmtree(old)
    with tempfile.NamedTemporaryFile("w", dir="run", delete=False) as file:
        file.write(str(step))
    os.chmod(file.name, 0o644)
    os.replace(file.name, "run/latest")
open("run/best/score", "w").close()
os.rename("run/best", "run/earlier")
shutil.copytree("step-3", "run/best")
os.symlink("../best.pt", "run/last")
open("run/last", "w").write("ten steps")
for fails in (lambda: os.rmdir("run"), lambda: os.rmdir(sys.argv[1]), lambda: open("no/such", "w")):
    try:
        fails()
    except OSError as error:
        print(error.strerror)
print(os.readlink("run/last"), os.access("run/latest", os.W_OK), sorted(os.listdir(b"run")))
print({str(one): one.is_file() and one.stat().st_size for one in sorted(pathlib.Path().rglob("*"))})
os.chdir("step-2")
print(open("state.json").read(), open("../best.pt").read(), open("../notes").read())
"""


@pytest.fixture
def run(project, harness):
    """Returns the files whose replacement was diverted. The script gets a path to the user's checkpoint."""
    (project.folder / "data").mkdir()
    (real := project.folder / "data" / "best.pt").write_text("a week of training")

    def run_script(script, by_link):
        (project.folder / "train.py").write_text(START + script)
        path = "data/best.pt" if by_link else str(real)
        with harness(sys.executable, "train.py", path, links=[real.parent] * by_link) as one:
            with one.program.start(one.sides[1], None) as process:
                process.run_to_its_end()
            return one.program.launcher.protected_files()

    yield run_script
    assert real.read_text() == "a week of training"


@pytest.mark.parametrize(
    "script",
    [
        "open(path, 'w').write('ten steps'); assert open(path).read() == 'ten steps'",
        "open(path, 'a').write('!'); assert open(path).read() == 'a week of training!'",
        "pathlib.Path(path).write_bytes(b'ten steps')",
        "os.write(os.open(path, os.O_WRONLY), b'ten steps')",
        "open(path + '.tmp', 'w').write('ten steps'); os.replace(path + '.tmp', path)",
        "open(path, 'w', opener=lambda _, flags: os.open(path, flags)).write('ten steps')",
        "pathlib.Path('new').rename(path)",
        "os.rename(path, path + '.old'); assert not os.path.exists(path)",
        "shutil.copy('new', path)",
        "shutil.move('new', path)",
        "os.remove(path); os.symlink('new', path)",
        "shutil.rmtree(folder := os.path.realpath(os.path.dirname(path))); assert not os.path.exists(folder)",
        "os.truncate(path, 0)",
        "subprocess.run([sys.executable, '-c', f'open({path!r}, \"w\")'], check=True)",
    ],
)
def test_a_write_is_diverted(run, project, script):
    for by_link in (False, True):
        assert str(project.folder / "data" / "best.pt") in run(script, by_link)


def test_what_training_saves_looks_real_to_the_script_and_is_gone_afterwards(project, harness, tmp_path):
    (project.folder / "train.py").write_text(CHECKPOINTING)
    for name in ("alone", "watched"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "best.pt").write_text("a week of training")
        (tmp_path / name / "notes").write_text("mine")
    command = [sys.executable, "train.py"]
    alone = subprocess.check_output([*command, tmp_path / "alone"], cwd=project.folder, text=True)
    with harness(*command, str(tmp_path / "watched")) as one:
        for _ in range(2):  # the second finds the folder `run`
            with one.program.start(one.sides[1], None) as process:
                assert process.run_to_its_end() == alone
    left = {str(one.relative_to(tmp_path / "watched")) for one in (tmp_path / "watched").rglob("*")}
    assert left == {"best.pt", "notes", "run", "run/log", "run/best"}
    assert (tmp_path / "watched/best.pt").read_text() == "a week of training"


def test_libraries_that_write_from_native_code_are_diverted(run):
    assert run(TORCH, by_link=True)


@pytest.mark.parametrize(
    ("script", "deed"),
    [
        ("io.FileIO(path, 'w')", "would replace"),
        ("os.rename(os.path.dirname(path), 'old')", "would move the folder"),
    ],
)
def test_a_write_that_cannot_be_diverted_stops_the_run_even_if_errors_are_caught(run, script, deed):
    with pytest.raises(SideError, match=f"was stopped, because it {deed} .*data"):
        run(f"try:\n    {script}\nexcept BaseException:\n    pass", by_link=False)
