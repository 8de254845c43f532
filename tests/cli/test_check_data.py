import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest

from flowtrain import write_flow
from flowtrain.data.config import LAYOUTS
from tests.helpers import moving_frames, pair_paths, write_dataset, write_frame


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_fault_is_listed_once_under_its_kind(cli, tmp_path, name):
    root = write_dataset(Path("set"), name, numbers=range(1, 5))
    arguments = "check-data", f"data={name}", "data.root=set", "output=faults.json"
    code, output, _ = cli(*arguments)
    assert (code, "checked 12 files: 0 missing, 0 damaged" in output) == (0, True)

    missing, damaged, mismatched = (root / pair_paths(name, n)[part] for n, part in ((1, 2), (2, 1), (3, 0)))
    missing.unlink()
    os.truncate(damaged, 60)
    write_frame(mismatched, np.zeros((8, 8, 3), np.uint8))
    code, output, error = cli(*arguments)
    found = [
        (one["kind"], one["path"]) for one in json.loads((tmp_path / "faults.json").read_text())["findings"]
    ]
    assert found == [("missing", str(missing)), ("damaged", str(damaged)), ("mismatched", str(mismatched))]
    assert (code, "3 of the files" in error, f"damaged: {damaged}: truncated" in output) == (2, True, True)


@pytest.mark.parametrize(
    ("name", "suffix", "is_listed", "code"),
    [
        ("folder", ".npy", False, 0),
        ("folder", ".pfm", False, 0),
        ("folder", ".flo", True, 2),
        ("things", ".pfm", True, 0),
    ],
)
def test_nan_is_a_fault_only_where_it_does_not_mark_unknown_flow(
    cli, tmp_path, name, suffix, is_listed, code
):
    path = write_dataset(tmp_path, name) / pair_paths(name, 1)[2]
    path.unlink()
    path, sparse = path.with_suffix(suffix), np.where(np.eye(40, 56)[..., None], np.nan, np.zeros(2))
    (cv2.writeOpticalFlow if suffix == ".flo" else write_flow)(str(path), sparse.astype(np.float32))
    result = cli("check-data", f"data={name}", f"data.root={tmp_path}")
    assert (result[0], f"non-finite: {path}: 40 of 2240" in result[1]) == (code, is_listed)


def test_a_missing_split_file_is_found_before_the_run(cli, tmp_path):
    (write_dataset(tmp_path, "chairs") / "FlyingChairs_train_val.txt").unlink()
    code, output, _ = cli("check-data", "data=chairs", f"data.root={tmp_path}")
    assert (code, "separate download" in output, "checked 9 files" in output) == (2, True, True)


def test_a_set_with_no_whole_pair_is_still_listed(cli, tmp_path):
    for number in (1, 2, 3):
        (write_dataset(tmp_path, "sintel_clean", [number]) / pair_paths("sintel_clean", number)[2]).unlink()
    assert "3 missing" in cli("check-data", "data=sintel_clean", f"data.root={tmp_path}")[1]


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ("0.heic 1.heic", "predict d"),
        ("0.png 1.png 0.mat", "evaluate baseline=dis data=folder data.root=d"),
        ("0.png 1.png flow/0.exr", "check-data data=folder data.root=d"),
        ("0.png 1.png w.onnx", "predict d checkpoint=d/w.onnx"),
    ],
)
def test_a_kind_of_file_that_is_not_read_is_not_called_damaged_or_missing(cli, tmp_path, files, arguments):
    for path in (tmp_path / "d" / name for name in files.split()):
        path.parent.mkdir(exist_ok=True)
        if path.suffix == ".png":
            write_frame(path, moving_frames(1)[0])
        else:
            path.write_bytes(b"\x08\x09 another format")
    code, output, error = cli(*arguments.split())
    said = (output + error).replace("0 missing, 0 damaged", "")
    assert code == 2 and files.split()[-1][-4:] in said
    assert not any(word in said for word in ("damaged", "missing", "no such"))
