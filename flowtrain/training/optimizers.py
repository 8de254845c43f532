"""Adam and AdamW."""

from dataclasses import dataclass, field

import torch
from torch import nn

from flowtrain.errors import require, require_choice


@dataclass
class OptimizerConfig:
    name: str = "adam"  # adam adds the decay to the gradient; adamw applies it to the weights
    lr: float = 1e-4  # the schedule's highest rate
    betas: list[float] = field(default_factory=lambda: [0.9, 0.999])
    weight_decay: float = 4e-4
    clip_norm: float | None = None  # of all gradients together

    def __post_init__(self) -> None:
        require_choice("optimizer.name", self.name, ("adam", "adamw"))
        for key in ("lr", "weight_decay"):
            require(0 <= getattr(self, key) <= 1e6, f"optimizer.{key}", "from 0 to 1e6", getattr(self, key))
        in_range = len(self.betas) == 2 and all(0 <= beta < 1 for beta in self.betas)
        require(in_range, "optimizer.betas", "two numbers, from 0 to under 1", self.betas)
        clip = self.clip_norm
        require(clip is None or clip > 0, "optimizer.clip_norm", "above 0, or null for no clipping", clip)


def build_optimizer(model: nn.Module, config: OptimizerConfig) -> torch.optim.Optimizer:
    """As in the paper's training, biases and transposed convolutions do not decay."""
    decayed = [layer.weight for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    exempt = [weight for weight in model.parameters() if not any(weight is other for other in decayed)]
    groups = [
        {"params": decayed, "weight_decay": config.weight_decay},
        {"params": exempt, "weight_decay": 0.0},
    ]
    kind = torch.optim.Adam if config.name == "adam" else torch.optim.AdamW
    return kind(groups, lr=config.lr, betas=(config.betas[0], config.betas[1]))
