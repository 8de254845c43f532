"""`flowtrain export`"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from flowtrain.cli.configuration import parse_config
from flowtrain.errors import FlowtrainError, require, require_size
from flowtrain.models.building import name_of
from flowtrain.models.export import export_onnx
from flowtrain.models.loading import describe_weights, load_stored
from flowtrain.outputs import claim_file
from flowtrain.paths import user_path

_ABOUT = """Write a checkpoint as ONNX, for frames of one size, and check it with onnxruntime.

example:
  flowtrain export checkpoint=last.pt output=flow.onnx size=[436,1024]"""


@dataclass
class ExportConfig:
    checkpoint: str | None = None
    trust_code: bool = False  # whether to import the class that the checkpoint names
    output: str = "flow.onnx"
    size: list[int] = field(default_factory=lambda: [436, 1024])  # height, width
    overwrite: bool = False

    def __post_init__(self) -> None:
        require_size("size", self.size)
        # This keeps a slip in output= from replacing the checkpoint.
        require(self.output.lower().endswith(".onnx"), "output", "a file ending in .onnx", self.output)


def main(arguments: Sequence[str]) -> int:
    config = parse_config("export", ExportConfig, arguments, _ABOUT)
    if config.checkpoint is None:
        raise FlowtrainError("export needs checkpoint=FILE")
    claim_file(user_path(config.output), config.overwrite)
    model, (height, width) = load_stored(config.checkpoint, "cpu", "auto", config.trust_code), config.size
    print(f"weights: {describe_weights(config.checkpoint)}")
    print(f"exporting {name_of(model)} for frames of size=[{height},{width}]", flush=True)
    distance = export_onnx(model, (height, width), user_path(config.output))
    print(f"wrote {config.output}; onnxruntime's flow is {distance:.1e} px from torch's, on average")
    return 0
