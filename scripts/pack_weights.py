"""Write a finished run's network, without its optimizer, as the shipped weights flowtrain-base.

Usage: python scripts/pack_weights.py RUN_DIR
"""

import argparse
from pathlib import Path

import torch
from start_base import starting_network

from flowtrain import load_model
from flowtrain.models.loading import DEFAULT_WEIGHTS, SHIPPED, model_entries


def is_the_recipe_s_start(checkpoint: str) -> bool:
    found, expected = load_model(checkpoint).state_dict(), starting_network().state_dict()
    return found.keys() == expected.keys() and all(torch.equal(found[key], expected[key]) for key in found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    path, target = parser.parse_args().run / "checkpoints" / "last.pt", SHIPPED[DEFAULT_WEIGHTS]
    stored = torch.load(path, weights_only=True)
    config, start = stored["config"], stored["config"]["checkpoint"]
    if config["data"]["name"] != "synthetic" or (start and not is_the_recipe_s_start(start)):
        parser.error(
            "shipped weights are trained on generated pairs, from scratch or from what start_base.py writes, "
            "so that no data set's terms apply"
        )
    if stored["step"] != config["train"]["steps"]:
        parser.error(f"{path} is at step {stored['step']} of {config['train']['steps']}")
    config |= {"run_dir": None, "checkpoint": start and Path(start).name}  # no folders of this machine
    torch.save(model_entries(load_model(path)) | {"config": config, "step": stored["step"]}, target)
    print(f"wrote {target}, {target.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
