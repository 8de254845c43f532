"""Networks as a user might write them. The `own_networks` fixture copies this file to the current folder."""

import torch
from torch import nn


class Net(nn.Module):
    """Its attributes have names that flowtrain's own networks use for other things."""

    def __init__(self, width=4, gain=1.0, activation=None, notes=None):
        super().__init__()
        self.width, self._gain = width, gain
        self.config = self.predict = self.levels = self.backend = self.recomputes_activations = "mine"
        self.body = nn.Sequential(
            nn.Conv2d(6, width, 3, 2, 1), nn.BatchNorm2d(width), activation or nn.ReLU(), nn.Dropout(0.1)
        )
        self.head = nn.Conv2d(width, 2, 3, 2, 1)

    def train(self, mode=True):
        super().train(mode)  # and it forgets to return itself

    def forward(self, first, second):
        flow = self._gain * self.head(self.body(torch.cat([first, second], 1)))
        return [nn.functional.avg_pool2d(flow, 2), flow]


class Shift(nn.Module):
    """A constant flow, for frames whose sides `multiple` divides."""

    def __init__(self, multiple=1):
        super().__init__()
        self.multiple, self.shift = multiple, nn.Parameter(torch.tensor([3.0, -1.0]))

    def forward(self, first, second):
        if first.shape[2] % self.multiple or first.shape[3] % self.multiple:
            raise ValueError("wrong size")
        return (0 * first[:, :2, ::4, ::4] + self.shift.view(1, 2, 1, 1)).contiguous()


class Fussy(Net):
    """It has a frozen part and a lazy layer, changes its input, and views both that and a weight."""

    def __init__(self):
        super().__init__()
        self.body.requires_grad_(False).eval()
        self.head = nn.LazyConv2d(2, 3, 2, 1)

    def forward(self, first, second):
        first.view(-1).sub_(0.5)
        self.body[0].weight.view(-1)
        return super().forward(first, second)[-1]


class Faulty(Net):
    def __init__(self, fault):
        super().__init__()
        if fault == "constructor":
            raise ValueError("no good")
        self.fault = fault
        self.requires_grad_(fault != "frozen")

    def forward(self, first, second):
        coarse, flow = super().forward(first, second)
        if self.fault == ("training" if self.training else "evaluation"):
            return flow + first
        is_wide = first.shape[3] > first.shape[2] and first.shape[2] != 48
        is_trained = bool(self.body[1].num_batches_tracked) if self.fault == "wide frames, later" else False
        if is_wide and (self.fault == "wide frames" or is_trained):
            raise ValueError("too wide")
        if self.fault == "exit" and self.training:
            raise SystemExit(0)
        if self.fault == "backward":
            return flow.sigmoid().mul_(2)
        outputs = {
            "channels": flow[:, :1],
            "last": flow.permute(0, 2, 3, 1),
            "dict": {"flow": flow},
            "none": None,
            "integers": flow.long(),
            "order": [flow, coarse],
            "detached": flow.detach(),
        }
        return outputs.get(self.fault, flow)
