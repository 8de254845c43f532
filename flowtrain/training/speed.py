"""Switches that change a step's time and memory, and its results only by rounding."""

from dataclasses import dataclass

from flowtrain.errors import require_choice


@dataclass
class SpeedConfig:
    precision: str = "float32"  # of the convolutions and the correlation
    fused_optimizer: bool = True

    def __post_init__(self) -> None:
        require_choice("speed.precision", self.precision, ("float32", "bfloat16", "float16"))
