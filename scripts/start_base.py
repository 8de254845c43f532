"""Write the weights that `experiment=base` starts from: a new pwcnet_far with the layers of pwcnet-small.

Usage: python scripts/start_base.py start.pt
"""

import argparse
from copy import deepcopy
from pathlib import Path

import torch

from flowtrain import PWCNetFar, PWCNetRecurrent, load_model, save_model
from flowtrain.models.loading import SHIPPED


@torch.no_grad()
def inherit(new: PWCNetFar, old: PWCNetRecurrent) -> None:
    """The inputs that the old decoder did not have start with no weight."""
    new.upsampler.load_state_dict(old.upsampler.state_dict())
    parts = old.decoder.entry.weight.tensor_split([-3 - old.config.features], 1)
    for refiner in (new.coarse, new.fine):
        for name in ("encoder", "decoder.body", "decoder.head"):
            refiner.get_submodule(name).load_state_dict(old.get_submodule(name).state_dict())
        refiner.recall.load_state_dict(old.decoder.recall.state_dict())
        for layer, part in zip((refiner.decoder.entry, refiner.context), parts, strict=True):
            layer.weight.zero_()[:, : part.shape[1]] = part
        refiner.context.bias = deepcopy(old.decoder.entry.bias)


def starting_network() -> PWCNetFar:
    torch.manual_seed(0)
    network = PWCNetFar()
    inherit(network, load_model(SHIPPED["pwcnet-small"]))
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    save_model(starting_network(), parser.parse_args().output)


if __name__ == "__main__":
    main()
