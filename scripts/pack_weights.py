"""Write a finished run's network, without its optimizer, as the weights that come with the package.

Usage: python scripts/pack_weights.py RUN_DIR
"""

import argparse
from pathlib import Path

import torch

from flowtrain import PWCNetRecurrent, load_model
from flowtrain.data.generator.varied import VariedPairs
from flowtrain.models.base import as_batch
from flowtrain.models.loading import SHIPPED_PATH, model_entries

_NUDGE = 1e-3


@torch.no_grad()
def cancel_drift(model: PWCNetRecurrent) -> None:
    """Training leaves each pass a slight push one way, which adds up where there is little texture.

    Two numbers, the correction's bias, are set so that still generated frames have no mean flow.
    """
    pairs = VariedPairs((128, 160), 28, 60, flat_share=0.25)
    frames = torch.cat([as_batch(pairs[index].first, model) for index in range(len(pairs))])
    assert model.decoder.head.bias is not None
    bias = model.decoder.head.bias[:2]

    def drift() -> torch.Tensor:
        return model(frames, frames).mean((0, 2, 3))

    before = drift()
    bias += _NUDGE
    bias -= _NUDGE + before * _NUDGE / (drift() - before)  # so small a change acts linearly
    print(f"mean flow of still frames: {before.norm():.4f} px, now {drift().norm():.4f}")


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
    model = load_model(path)
    if isinstance(model, PWCNetRecurrent):
        cancel_drift(model)
    SHIPPED_PATH.parent.mkdir(exist_ok=True)
    torch.save(model_entries(model) | {"config": config, "step": stored["step"]}, SHIPPED_PATH)
    print(f"wrote {SHIPPED_PATH}, {SHIPPED_PATH.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
