"""`flowtrain export`"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import le

from flowtrain.cli.configuration import parse_config
from flowtrain.errors import FlowtrainError, require, require_size
from flowtrain.models.building import name_of
from flowtrain.models.export import Sizes, export_onnx
from flowtrain.models.loading import describe_weights, load_stored
from flowtrain.outputs import claim_file
from flowtrain.paths import user_path

_ABOUT = """Write a checkpoint as ONNX, for one frame size or a range of them, and check it with onnxruntime.

examples:
  flowtrain export checkpoint=last.pt output=flow.onnx size=[436,1024]
  flowtrain export checkpoint=flowtrain-base min_size=[240,320] max_size=[1080,1920]"""
_DEFAULT_SIZE = [436, 1024]


@dataclass
class ExportConfig:
    checkpoint: str | None = None
    trust_code: bool = False  # whether to import the class that the checkpoint names
    output: str = "flow.onnx"
    size: list[int] | None = None  # height, width; in a range, the size that sets the pyramid's depth
    min_size: list[int] | None = None
    max_size: list[int] | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        for key in ("size", "min_size", "max_size"):
            if (size := getattr(self, key)) is not None:
                require_size(key, size)
        # This keeps a slip in output= from replacing the checkpoint.
        require(self.output.lower().endswith(".onnx"), "output", "a file ending in .onnx", self.output)

    def sizes(self) -> Sizes:
        """With no `size`, it is the one within the range that is nearest to the default."""
        if (self.min_size is None) != (self.max_size is None):
            raise FlowtrainError("a range of sizes needs both min_size= and max_size=")
        least, most = (end or self.size or _DEFAULT_SIZE for end in (self.min_size, self.max_size))
        nearest = list(map(min, map(max, self.size or _DEFAULT_SIZE, least), most))
        require(all(map(le, least, most)), "max_size", f"at least min_size={least} on both sides", most)
        require((usual := self.size or nearest) == nearest, "size", f"from {least} to {most}", self.size)
        return Sizes(*((height, width) for height, width in (least, usual, most)))


def main(arguments: Sequence[str]) -> int:
    config = parse_config("export", ExportConfig, arguments, _ABOUT)
    if config.checkpoint is None:
        raise FlowtrainError("export needs checkpoint=FILE")
    claim_file(user_path(config.output), config.overwrite)
    sizes, model = config.sizes(), load_stored(config.checkpoint, "cpu", "auto", config.trust_code)
    print(f"weights: {describe_weights(config.checkpoint)}")
    print(f"exporting {name_of(model)} for frames of {sizes}", flush=True)
    distance = export_onnx(model, sizes, user_path(config.output))
    print(f"wrote {config.output}; onnxruntime's flow is {distance:.1e} px from torch's, on average")
    return 0
