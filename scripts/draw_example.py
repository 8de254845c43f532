"""Draw the README's picture: a model's flow on generated frames that it has not seen.

Usage: python scripts/draw_example.py flowtrain-base docs/example.jpg
"""

import argparse

import cv2
import numpy as np

from flowtrain import load_model
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from flowtrain.evaluation.pictures import comparison_panels

TITLES = ("first frame", "predicted flow", "ground truth")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("output")
    parser.add_argument("--pairs", type=int, nargs="+", default=[5], help="which validation pairs")
    options = parser.parse_args()

    model, pairs = load_model(options.checkpoint), open_dataset(DataConfig(), "val").pairs
    rows = []
    for index in options.pairs:
        sample = pairs[index]
        panels = comparison_panels(sample, model.predict(sample.first, sample.second))
        rows.append(
            np.hstack([np.pad(panel, ((2, 2), (2, 2), (0, 0)), constant_values=255) for panel in panels])
        )
    header = np.full((28, *rows[0].shape[1:]), 255, np.uint8)
    for column, title in enumerate(TITLES):
        corner = column * header.shape[1] // len(TITLES) + 4, 20
        cv2.putText(header, title, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.6, (40, 40, 40), 1, cv2.LINE_AA)
    cv2.imwrite(options.output, np.vstack([header, *rows])[..., ::-1])


if __name__ == "__main__":
    main()
