"""`flowtrain predict`"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tqdm import tqdm

from flowtrain.cli.checkpoints import CheckpointConfig, open_model
from flowtrain.cli.configuration import parse_config, split_paths
from flowtrain.data.io.sequences import open_sequence, wanted_frames
from flowtrain.data.io.series import FrameChoice
from flowtrain.errors import FlowtrainError, require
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
  flowtrain predict first.png second.png backward=true occlusion=true
  flowtrain predict clip.mp4 start=100 stop=200 scale=0.5 format=none with_frame=true"""


@dataclass
class PredictConfig(OutputConfig, CheckpointConfig):
    input: str | None = None  # a folder or a video, if none is among the arguments
    frames: str | None = None  # a pattern for their names: * is any text, and # the frame's number
    max_step: float | None = None  # the longest step of that number within a pair; None infers it
    start: int = 0  # the first frame to use, counted from 0
    stop: int | None = None  # the first frame to leave out
    stride: int = 1
    scale: float = 1.0  # of the frames that the network sees

    def __post_init__(self) -> None:
        OutputConfig.__post_init__(self)
        CheckpointConfig.__post_init__(self)
        wanted_frames(self.start, self.stop, self.stride)
        require(0 < self.scale <= 8, "scale", "above 0 and at most 8", self.scale)


@explaining_memory_errors(IN_INFERENCE)
def main(arguments: Sequence[str]) -> int:
    paths, keys = split_paths(arguments)
    config = parse_config("predict", PredictConfig, keys, _ABOUT)
    if not paths and config.input is None:
        raise FlowtrainError("predict needs two images, a folder of frames or a video; see --help")
    choice = FrameChoice(config.frames, config.max_step)
    wanted = wanted_frames(config.start, config.stop, config.stride)
    sequence = open_sequence([user_path(path) for path in paths or [str(config.input)]], choice, wanted)
    # Name the shipped weights by their path, since a run in the current folder may have their name.
    checkpoint = config.checkpoint or str(SHIPPED[DEFAULT_WEIGHTS])
    model, _ = open_model(replace(config, checkpoint=checkpoint), "predict")
    prediction = Prediction(sequence, config)
    with tqdm(total=sequence.pair_count or None, unit="pair", leave=False, disable=None) as bar:
        count = prediction.run(SequencePredictor(model, config.scale), bar.update)
    *others, last = map(str, prediction.paths(0))
    first = f"{', '.join(others)} and {last}" if others else last
    print(f"wrote {first}" if count == 1 else f"wrote {count} pairs, starting with {first}")
    if config.pictures != "none":
        print(prediction.scale.describe("full colour"))
    return 0
