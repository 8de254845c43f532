"""`flowtrain predict`"""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tqdm import tqdm

from flowtrain.cli.checkpoints import CheckpointConfig, open_model
from flowtrain.cli.configuration import FLAGS_WITH_A_VALUE, parse_config
from flowtrain.data.io.sequences import open_sequence
from flowtrain.data.io.series import FrameChoice
from flowtrain.errors import FlowtrainError
from flowtrain.evaluation.prediction import OutputConfig, Prediction
from flowtrain.models.loading import DEFAULT_WEIGHTS, SHIPPED
from flowtrain.models.sequence import SequencePredictor
from flowtrain.paths import user_path
from flowtrain.training.memory import IN_INFERENCE, explaining_memory_errors

_ABOUT = """Write the flow of two images, a folder of frames or a video, with colour pictures of it.
It uses the shipped weights flowtrain-base unless checkpoint= is given.

examples:
  flowtrain predict first.png second.png output=motion.flo
  flowtrain predict frames/ checkpoint=last.pt output=motion format=npy
  flowtrain predict clip.mp4 format=none"""


@dataclass
class PredictConfig(OutputConfig, CheckpointConfig):
    input: str | None = None  # a folder or a video, if none is among the arguments
    frames: str | None = None  # a pattern for their names: * is any text, and # the frame's number
    max_step: float | None = None  # the longest step of that number within a pair; None infers it

    def __post_init__(self) -> None:
        OutputConfig.__post_init__(self)
        CheckpointConfig.__post_init__(self)


@explaining_memory_errors(IN_INFERENCE)
def main(arguments: Sequence[str]) -> int:
    paths = [word for before, word in itertools.pairwise(["", *arguments]) if _is_path(before, word)]
    config = parse_config("predict", PredictConfig, [word for word in arguments if word not in paths], _ABOUT)
    if not paths and config.input is None:
        raise FlowtrainError("predict needs two images, a folder of frames or a video; see --help")
    choice = FrameChoice(config.frames, config.max_step)
    sequence = open_sequence([user_path(path) for path in paths or [str(config.input)]], choice)
    # Name the shipped weights by their path, since a run in the current folder may have their name.
    checkpoint = config.checkpoint or str(SHIPPED[DEFAULT_WEIGHTS])
    model, _ = open_model(replace(config, checkpoint=checkpoint), "predict")
    prediction = Prediction(sequence, config)
    with tqdm(total=sequence.pair_count or None, unit="pair", leave=False, disable=None) as bar:
        count = prediction.run(SequencePredictor(model), bar.update)
    first = " and ".join(str(path) for path in prediction.paths(0) if path)
    print(f"wrote {first}" if count == 1 else f"wrote {count} pairs, starting with {first}")
    if prediction.full_colour_pixels:
        ending = "" if count == 1 or config.max_flow else " by the end; max_flow=N fixes it for all pairs"
        print(f"full colour is {prediction.full_colour_pixels:.1f} px{ending}")
    return 0


def _is_path(before: str, word: str) -> bool:
    """A word that looks like key=value is still a path if such a file exists."""
    if word.startswith("-") or before in FLAGS_WITH_A_VALUE:
        return False
    return not re.match(r"\+*[A-Za-z_][\w.]*=", word) or os.path.exists(word)  # noqa: PTH110 (never raises)
