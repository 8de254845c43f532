"""What is particular to each published layout. The files are empty, since listing reads none."""

import os

import pytest

from flowtrain import FlowtrainError
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from tests.helpers import write_dataset


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def listed(root, name, purpose="train", **options):
    pairs = open_dataset(DataConfig(name, str(root), **options), purpose).pairs
    names = [tuple(str(path.relative_to(root)) for path in (p.first, p.second, p.flow)) for p in pairs.files]
    return names, [path.name for pair in pairs.incomplete for path in pair.missing()]


def things_scene(root, scene):
    for camera in ("left", "right"):
        for n in range(6, 16):
            touch(root, *(f"frames_{kind}pass/{scene}/{camera}/{n:04d}.png" for kind in ("clean", "final")))
            for way in ("Future", "Past"):
                name = f"OpticalFlowInto{way}_{n:04d}_{camera[0].upper()}.pfm"
                touch(root, f"optical_flow/{scene}/into_{way.lower()}/{camera}/{name}")


def test_things_has_nine_pairs_a_scene_and_view(tmp_path):
    things_scene(tmp_path, "TRAIN/A/0000")
    things_scene(tmp_path, "TEST/B/0001")
    pairs, gaps = listed(tmp_path, "things")
    assert (len(pairs), gaps) == (9, [])
    assert all("TEST" in pair[0] for pair in listed(tmp_path, "things", "val")[0])
    pairs, gaps = listed(tmp_path, "things", views="all", render_pass="both")
    assert (len(pairs), gaps) == (72, [])
    assert pairs[-1] == (
        "frames_finalpass/TRAIN/A/0000/right/0015.png",
        "frames_finalpass/TRAIN/A/0000/right/0014.png",
        "optical_flow/TRAIN/A/0000/into_past/right/OpticalFlowIntoPast_0015_R.pfm",
    )


def test_the_things_subset_never_pairs_across_scenes(tmp_path):
    dataset = open_dataset(DataConfig("things", str(write_dataset(tmp_path, "things_subset"))), "train")
    assert [(pair.first[0, 0, 0], pair.second[0, 0, 0]) for pair in dataset.pairs] == [
        (1, 101),
        (2, 102),
        (3, 103),
    ]
    assert "3 of 19640 pairs" in dataset.describe()
    with pytest.raises(FlowtrainError, match="no whole pair is in the val split"):
        listed(tmp_path, "things", "val")


def test_listing_reads_each_folder_a_fixed_number_of_times(tmp_path, monkeypatch):
    listings, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(path) or scandir(path))
    for scene in range(12):
        things_scene(tmp_path, f"TRAIN/A/{scene:04d}")
    assert len(listed(tmp_path, "things")[0]) == 12 * 9
    assert max(map(listings.count, listings)) <= 2


def test_hd1ks_last_flow_has_no_pair(tmp_path):
    names = [f"{scene:06d}_{n:04d}.png" for scene in (0, 1) for n in (10, 11, 12)]
    touch(
        tmp_path,
        *(f"{folder}/{name}" for folder in ("hd1k_input/image_2", "hd1k_flow_gt/flow_occ") for name in names),
    )
    pairs, gaps = listed(tmp_path, "hd1k")
    assert ([pair[1][-15:] for pair in pairs], gaps) == ([names[n] for n in (1, 2, 4, 5)], [])


def test_spring_pairs_backward_flow_with_the_frame_before(tmp_path):
    touch(
        tmp_path / "train/0001",
        *(f"frame_{c}/frame_{c}_{n:04d}.png" for c in ("left", "right") for n in (1, 2)),
    )
    touch(
        tmp_path / "train/0001", "flow_FW_left/flow_FW_left_0001.flo5", "flow_BW_left/flow_BW_left_0002.flo5"
    )
    pairs, gaps = listed(tmp_path, "spring")
    assert ([(first[-5], second[-5]) for first, second, _ in pairs], gaps) == ([("1", "2"), ("2", "1")], [])
    assert len(listed(tmp_path, "spring", views="left_forward")[0]) == 1
