"""Count what cuDNN would be handed in a training pass of `pwcnet` at batch 8 and 384x448. Needs no GPU.

The pass runs on torch's meta device, once by a GPU's route and once with the shared buffer that a CPU uses.
"""

from collections import Counter
from typing import Any
from unittest.mock import patch

import torch
from lib.step_measures import loss_of
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from flowtrain import PWCNet
from flowtrain.ops import routes

aten = torch.ops.aten
_MOVES = (aten.cat.default, aten.copy_.default, aten.clone.default, aten.constant_pad_nd.default)


class Trace(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(
        self, operator: Any, _types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = operator(*arguments, **keywords or {})
        if operator is aten.convolution.default:
            if arguments[1].is_contiguous(
                memory_format=torch.channels_last
            ):  # as cuDNN's result is, not meta's
                result = torch.empty_like(result, memory_format=torch.channels_last)
            self._count(arguments[0], result, arguments[1], arguments[6], [arguments[0]], passes=1)
        elif operator is aten.convolution_backward.default:
            grad, features, weight = arguments[:3]
            self._count(features, grad, weight, arguments[7], [grad, features], passes=sum(arguments[-1][:2]))
            if result[0] is not None:
                result = torch.empty_like(result[0], memory_format=torch.channels_last), *result[1:]
        elif operator in _MOVES:
            self.counts["bytes that the network itself copies or joins"] += result.nbytes
        return result

    def _count(
        self,
        features: Tensor,
        out: Tensor,
        weight: Tensor,
        is_transposed: bool,
        given: list[Tensor],
        passes: int,
    ) -> None:
        flops = 2 * passes * weight.numel() * (features if is_transposed else out)[:, 0].numel()
        self.counts["FLOPs"] += flops
        self.counts["FLOPs with input channels that are no multiple of 8"] += flops * bool(
            features.shape[1] % 8
        )
        for tensor in given:
            if not tensor.is_contiguous(memory_format=torch.channels_last):
                self.counts["inputs that cuDNN must copy"] += 1
                self.counts["their bytes"] += tensor.nbytes


def trace(splits_dense_blocks: bool = True) -> Counter[str]:
    network = PWCNet(normalize_features=True).to("meta", memory_format=torch.channels_last)  # type: ignore[call-overload]
    with patch.object(routes, "is_on_accelerator", lambda _: splits_dense_blocks), Trace() as mode:
        loss_of(network, torch.empty(2, 8, 3, 384, 448, device="meta")).backward()
    return mode.counts


def main() -> None:
    shared, split = trace(splits_dense_blocks=False), trace()
    print(f"{'':<54}{'shared buffer':>20}{'GPU route':>20}")
    for name in shared:
        print(f"{name:<54}{shared[name]:>20,}{split[name]:>20,}")


if __name__ == "__main__":
    main()
