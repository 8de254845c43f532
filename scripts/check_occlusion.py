"""Score the mask of `predict occlusion=true` on generated scenes, and on Sintel if its folder is given."""

import argparse
from collections.abc import Iterator

from lib.known_occlusion import Case, f1_score, generated_cases

from flowtrain import load_model
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from flowtrain.models.loading import DEFAULT_WEIGHTS


def sintel_cases(root: str) -> Iterator[Case]:
    for pair in open_dataset(DataConfig("sintel_final", root, "all"), "val").stored.files[:20]:
        first, second = pair.read_frames()
        if (hidden := pair.read_truth(first.shape).marked) is not None:
            yield Case(first, second, hidden)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", default=DEFAULT_WEIGHTS)
    parser.add_argument("--sintel", metavar="DIR")
    options = parser.parse_args()
    sets = {"generated": list(generated_cases(32))}
    if options.sintel:
        sets["sintel_final"] = list(sintel_cases(options.sintel))
    model = load_model(options.checkpoint)
    for name, cases in sets.items():
        whole, within = (f1_score(model, cases, margin) for margin in (0, 32))
        print(f"{name}, {len(cases)} pairs: F1 {whole:.2f}, and {within:.2f} without a border of 32 px")


if __name__ == "__main__":
    main()
