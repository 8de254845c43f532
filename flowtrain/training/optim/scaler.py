"""Loss scaling for float16, whose small gradients would round to zero. It stays on the device."""

import torch
from torch import Tensor

_FIRST, _LEAST, _MOST = 2.0**16, 2.0**-8, 2.0**24
_GROWTH_STEPS = 2000
STEPS_TO_SETTLE = 24  # halvings from the first scale to the least


class LossScaler:
    """Halves the scale after an overflow, and doubles it after a long stretch with none."""

    def __init__(self, device: torch.device) -> None:
        self.scale = torch.full((), _FIRST, device=device)
        self._good_steps = torch.zeros((), device=device)

    def unscale(self, gradients: list[Tensor]) -> None:
        torch._foreach_mul_(gradients, self.scale.reciprocal())

    def update(self, is_finite: Tensor) -> None:
        grows = self._good_steps.add_(1).mul_(is_finite) >= _GROWTH_STEPS
        self._good_steps.mul_(~grows)
        self.scale.mul_(0.5 + 0.5 * is_finite + grows).clamp_(_LEAST, _MOST)

    def state_dict(self) -> dict[str, Tensor]:
        return {"scale": self.scale, "good_steps": self._good_steps}

    def load_state_dict(self, stored: dict[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(stored[name])
