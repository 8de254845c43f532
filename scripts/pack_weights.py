"""Write a finished run's network, without its optimizer, as the weights that come with the package.

Usage: python scripts/pack_weights.py RUN_DIR
"""

import argparse
from pathlib import Path

import torch

from flowtrain import load_model
from flowtrain.models.loading import SHIPPED_PATH, model_entries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    path = parser.parse_args().run / "checkpoints" / "last.pt"
    stored = torch.load(path, weights_only=True)
    config = stored["config"] | {"run_dir": None}
    if config["data"]["name"] != "synthetic" or config["checkpoint"]:
        parser.error(
            "shipped weights are trained from scratch on generated pairs, so no data set's terms apply"
        )
    if stored["step"] != config["train"]["steps"]:
        parser.error(f"{path} is at step {stored['step']} of {config['train']['steps']}")
    SHIPPED_PATH.parent.mkdir(exist_ok=True)
    torch.save(model_entries(load_model(path)) | {"config": config, "step": stored["step"]}, SHIPPED_PATH)
    print(f"wrote {SHIPPED_PATH}, {SHIPPED_PATH.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
