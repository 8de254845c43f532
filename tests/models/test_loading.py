import numpy as np
import pytest
import torch

from flowtrain import FlowtrainError, PWCNet, PWCNetSmall, load_model, read_flow
from flowtrain.models.loading import model_entries
from flowtrain.models.small import SmallConfig
from tests.helpers import FIXTURES


def frames():
    """From RandomState, whose stream is the same in every NumPy release."""
    scene = np.random.RandomState(0).randint(256, size=(15, 18, 3)).astype(np.uint8).repeat(4, 0).repeat(4, 1)
    return scene[4:52, 4:60], scene[3:51, 2:58]


@pytest.mark.parametrize(
    "build",
    [lambda: PWCNet(normalize_features=True), lambda: PWCNetSmall(SmallConfig(features=6, radius=2))],
)
def test_a_checkpoint_alone_rebuilds_its_model(tmp_path, build):
    model = build()
    torch.save(model_entries(model), tmp_path / "a.pt")
    np.testing.assert_array_equal(load_model(tmp_path / "a.pt").predict(*frames()), model.predict(*frames()))


def test_a_stored_checkpoint_of_format_1_still_gives_its_flow():
    flow = load_model(FIXTURES / "run_format_1").predict(*frames())
    np.testing.assert_allclose(flow, read_flow(FIXTURES / "run_format_1" / "expected.flo")[0], atol=1e-3)


class RunsCode:
    def __reduce__(self):
        return pytest.fail, ("loading ran code from the file",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "format 99.*upgrade"),
        ({"model_config": None}, "not a flowtrain checkpoint"),
        ({"model_config": {"name": "raft"}}, "'raft'"),
        ({"model_config": {"name": "pwcnet_small", "depth": 3}}, "depth"),
        ({"model_config": {"name": "pwcnet_small", "radius": 1}}, r"do not fit.*decoder\.body\.0\.weight"),
        ({"extra": RunsCode()}, "not a checkpoint"),
    ],
)
def test_a_wrong_checkpoint_is_refused_by_name(tmp_path, change, message):
    torch.save(model_entries(PWCNetSmall()) | change, tmp_path / "a.pt")
    with pytest.raises(FlowtrainError, match=rf"a\.pt: .*{message}"):
        load_model(tmp_path / "a.pt")


def test_a_missing_or_truncated_checkpoint_is_refused_by_name(tmp_path):
    with pytest.raises(FlowtrainError, match=r"a\.pt: .*No such file"):
        load_model(tmp_path / "a.pt")
    (tmp_path / "a.pt").write_bytes((FIXTURES / "run_format_1/checkpoints/last.pt").read_bytes()[:5000])
    with pytest.raises(FlowtrainError, match=r"a\.pt: truncated"):
        load_model(tmp_path / "a.pt")
