import sys

import pytest

from flowtrain import FlowtrainError
from flowtrain.targets import build

SOURCE = """
def make(first, sizes, inner=None):
    return first, sizes, inner

def fail():
    raise ValueError("too wide")
"""


@pytest.fixture(autouse=True)
def _own_module(tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("own_parts", None)


def test_a_part_comes_from_the_current_folder_with_plain_arguments():
    part = {"_target_": "own_parts.make", "sizes": [1, 2], "inner": {"_target_": "builtins.dict", "a": 1}}
    assert build("model", part, "given") == ("given", [1, 2], {"a": 1})


def test_an_exception_shows_only_the_user_s_own_lines():
    with pytest.raises(FlowtrainError) as raised:
        build("loss", {"_target_": "own_parts.fail"})
    summary, place, line = str(raised.value).splitlines()
    assert summary == "loss: own_parts.fail: ValueError: too wide"
    assert place.endswith('own_parts.py", line 6, in fail') and "raise ValueError" in line


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ({"_target_": "own_parts.mkae"}, r"own_parts\.py\) has nothing named mkae"),
        *(
            ({"_target_": name}, "model._target_ must be MODULE.NAME, such as my_net.Net")
            for name in ("make", "own_parts.py:make", "parts/own.make", ".own_parts.make")
        ),
        ({"_target_": "absent.Net"}, "No module named 'absent'; it is neither installed nor in the current"),
        ({"_target_": "own_parts.fail", "depth": 3}, "unexpected keyword argument 'depth'"),
    ],
)
def test_a_wrong_name_or_argument_is_one_line(part, words):
    with pytest.raises(FlowtrainError, match=words) as raised:
        build("model", part)
    assert "\n" not in str(raised.value)
