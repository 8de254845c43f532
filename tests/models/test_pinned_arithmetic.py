"""Each network still computes the flows and gradients that are stored in a fixture.

Stored weights mean something only while this holds. After a deliberate change to a network's arithmetic,
`python -m tests.models.test_pinned_arithmetic` writes the fixture again.
"""

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from flowtrain import PWCNet, PWCNetFar, PWCNetRecurrent, PWCNetSmall
from flowtrain.models.recurrent import RecurrentConfig
from tests.helpers import FIXTURES

PINNED = FIXTURES / "pinned_arithmetic.npz"
LIKE_THE_SHIPPED = {"smooth_pyramid": True, "inference_passes": 4, "finest_inference_passes": 2}
NETWORKS = {
    "pwcnet": PWCNet,
    "pwcnet_normalized": lambda: PWCNet(normalize_features=True),
    "small": PWCNetSmall,
    "recurrent": PWCNetRecurrent,
    "recurrent_smooth": lambda: PWCNetRecurrent(RecurrentConfig(**LIKE_THE_SHIPPED)),
    "recurrent_raw": lambda: PWCNetRecurrent(
        RecurrentConfig(normalize_features=False, widths=[24, 16, 16], dilations=[2, 1])
    ),
    "far": lambda: PWCNetFar(search_radius=3),
}


def with_random_weights(network):
    """No weight is zero. RandomState's stream is the same in every NumPy release."""
    noise = np.random.RandomState(0).standard_normal(100_003)
    # A larger gain would let the passes drive the flow out of the frame.
    gain = 0.4 if isinstance(network, PWCNetRecurrent | PWCNetFar) else 1
    for number, weight in enumerate(network.parameters()):
        scale = gain * (0.05 if weight.dim() == 1 else weight[0].numel() ** -0.5)
        values = np.resize(np.roll(noise, 977 * number), weight.shape)
        weight.detach().copy_(torch.from_numpy(scale * values))
    return network


def moving_pair(height, width, textureless_columns=0):
    noise = np.random.RandomState(1).random_sample((1, 3, height // 3, width // 3))
    scene = interpolate(torch.from_numpy(noise), (height + 1, width + 2), mode="bilinear")
    scene[..., :textureless_columns] = 1
    return torch.stack([scene[..., 1:, 2:], scene[..., :-1, :-2]])


def some_pixels(flow):
    return flow.detach().flatten()[:: 1 + 2 * (flow.numel() // 1000)]


def results(name, dtype):
    network = with_random_weights(NETWORKS[name]().to(dtype))
    size = (64, 128) if isinstance(network, PWCNet) else (32, 48)
    flows = network.train()(*moving_pair(*size).to(dtype))
    loss = sum((flow - 1).square().mean() for flow in flows)
    gradients = torch.autograd.grad(loss, network.parameters())
    # No network divides this size, and part of the frame has no texture.
    frames = moving_pair(50, 75, textureless_columns=40).to(dtype)
    with torch.no_grad():
        evaluation_flow = network.eval()(*frames)
    return {
        **{f"training flow {number}": some_pixels(flow) for number, flow in enumerate(flows)},
        "gradient norms": torch.stack([gradient.norm() for gradient in gradients]),
        "gradient sums": torch.stack([gradient.sum() for gradient in gradients]),
        "evaluation flow": some_pixels(evaluation_flow),
    }


# float32 takes the fast routes. Its gradient jumps where rounding moves an activation across zero.
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-6), (torch.float32, 1e-3)])
@pytest.mark.parametrize("name", NETWORKS)
def test_flows_and_gradients_are_the_stored_ones(name, dtype, tolerance):
    actual = results(name, dtype)
    with np.load(PINNED) as stored:
        expected = {key.split("/")[1]: stored[key] for key in stored if key.startswith(f"{name}/")}
    assert list(actual) == list(expected)
    for key, values in expected.items():
        assert np.linalg.norm(actual[key].numpy() - values) <= tolerance * np.linalg.norm(values), key


if __name__ == "__main__":
    arrays = {
        f"{name}/{key}": values.float().numpy()
        for name in NETWORKS
        for key, values in results(name, torch.float64).items()
    }
    np.savez_compressed(PINNED, **arrays)
