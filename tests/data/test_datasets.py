import re

import cv2
import numpy as np
import pytest

from flowtrain import FlowtrainError, read_flow, write_flow
from flowtrain.data.config import LAYOUTS, DataConfig
from flowtrain.data.datasets import open_dataset
from tests.helpers import SAMPLE_FOLDERS, pair_paths, warp_error, write_dataset, write_frame

every_layout = pytest.mark.parametrize("name", LAYOUTS)


def open_all(name, root):
    return open_dataset(DataConfig(name, str(root), "all"), "train")


@every_layout
@pytest.mark.parametrize("lost", [0, 1, 2])
def test_a_gap_leaves_the_other_pairs_matched(tmp_path, name, lost):
    write_dataset(tmp_path, name)
    missing = tmp_path / pair_paths(name, 2)[lost]
    missing.unlink()
    for folder in [path for path in tmp_path.rglob("*") if path.is_dir()]:
        (folder / ".DS_Store").touch()
        (folder / "._000001_10.png").touch()
    dataset = open_all(name, tmp_path)
    found = [(pair.first[0, 0, 0], pair.second[0, 0, 0], pair.flow[0, 0, 0]) for pair in dataset.pairs]
    assert found == [(1, 101, 1), (3, 103, 3)]
    assert re.search(r"2 (of \d+ )?pairs; 1 left out", dataset.describe())
    assert (dataset.official_pairs is None) == (name == "folder")
    assert str(missing) in dataset.describe()


@every_layout
def test_a_wrong_root_shows_the_expected_tree(tmp_path, name):
    example = re.escape(LAYOUTS[name].__doc__.split()[0])
    with pytest.raises(FlowtrainError, match=f"(?s)absent: no such folder.*{example}"):
        open_all(name, tmp_path / "absent")
    with pytest.raises(FlowtrainError, match=f"(?s)no {name} pairs here.*{example}"):
        open_all(name, tmp_path)
    with pytest.raises(FlowtrainError, match=r"needs data\.root"):
        open_dataset(DataConfig(name), "train")


@every_layout
def test_a_root_one_folder_off_gets_the_right_one(tmp_path, name):
    root = write_dataset(tmp_path / "set", name)
    write_dataset(tmp_path / "__MACOSX" / "set", name)
    for near in (tmp_path, *(root / path.split("/")[0] for path in pair_paths(name, 1))):
        assert open_all(name, near).pairs.files == open_all(name, root).pairs.files


def test_a_root_that_holds_two_copies_is_not_guessed_at(tmp_path):
    for copy in "ab":
        write_dataset(tmp_path / copy, "kitti2015")
    with pytest.raises(FlowtrainError, match="kitti2015 is in each of a, b"):
        open_all("kitti2015", tmp_path)


@every_layout
def test_upper_case_endings_and_other_formats_read_the_same(tmp_path, name):
    clean = list(open_all(name, write_dataset(tmp_path, name)).pairs)
    first, second, flow = (tmp_path / path for path in pair_paths(name, 2))
    write_frame(first.with_suffix(".TIFF"), cv2.imread(str(first)).astype(np.uint16) * 257)
    write_flow(flow.with_suffix(".NPY"), *read_flow(flow))
    second.rename(second.with_suffix(second.suffix.upper()))
    first.unlink()
    flow.unlink()
    np.testing.assert_equal([vars(pair) for pair in open_all(name, tmp_path).pairs], [vars(p) for p in clean])


@every_layout
def test_flow_of_another_size_is_named(tmp_path, name):
    path = write_dataset(tmp_path, name) / pair_paths(name, 1)[2]
    write_flow(path, np.zeros((4, 6, 2)))
    with pytest.raises(FlowtrainError, match=re.escape(f"{path}: is 6x4, expected 56x40")):
        open_all(name, tmp_path).pairs[0]


def test_frames_of_two_sizes_are_named(tmp_path):
    second = pair_paths("chairs", 1)[1]
    (write_dataset(tmp_path / "b", "chairs", size=(8, 8)) / second).replace(
        write_dataset(tmp_path, "chairs") / second
    )
    with pytest.raises(FlowtrainError, match=r"img2\.ppm: is 8x8, expected 56x40"):
        open_all("chairs", tmp_path).pairs[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_chairs_split_goes_by_number_not_position(tmp_path, encoding):
    write_dataset(tmp_path, "chairs", numbers=(2, 3, 4))
    (tmp_path / "FlyingChairs_train_val.txt").write_bytes("1\r\n1 \r\n\r\n2\r\n1".encode(encoding))
    config = DataConfig("chairs", str(tmp_path))
    assert [pair.name for pair in open_dataset(config, "train").pairs] == ["00002", "00004"]
    assert [pair.name for pair in open_dataset(config, "val").pairs] == ["00003"]


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "separate download"), ("1\n3\n1", "line 2 is '3'"), ("1\n2", "expected one for pair 00003")],
)
def test_a_bad_split_file_is_never_guessed_at(tmp_path, content, message):
    path = write_dataset(tmp_path / "set", "chairs") / "FlyingChairs_train_val.txt"
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(FlowtrainError, match=f"train_val.txt.*{message}"):
        open_dataset(DataConfig("chairs", str(path.parent)), "train")


@pytest.mark.parametrize("name", SAMPLE_FOLDERS)
def test_real_flow_warps_one_real_frame_onto_the_other(samples, name):
    for pair in open_all(name, samples / SAMPLE_FOLDERS[name]).pairs:
        errors = [warp_error(pair.first, pair.second, pair.flow * sign, pair.valid) for sign in (1, -1)]
        assert errors[0] < 0.7 * errors[1], pair.name
