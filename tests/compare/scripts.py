"""A small project that knows nothing of flowtrain."""

MODEL = """import torch
from torch import nn

class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        # backward
        return 2 * gradient

class Scale(nn.Module):
    def forward(self, x):
        # forward
        return Double.apply(x)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.3))
        self.scale, self.head = Scale(), nn.Linear(16, 1)

    def forward(self, x):
        return self.head(self.scale(self.body(x)))
"""
# torch's own optimizers import its compiler, which doubles the time that a process takes to start.
DESCENT = """import torch

class Descent(torch.optim.Optimizer):
    def add_param_group(self, group):
        self.param_groups.append(self.defaults | group)

    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    weight.data -= group["lr"] * weight.grad
"""
# It sets no seed, and resumes from any checkpoint that it finds.
TRAIN = """import os, sys, torch
from torch.utils.data import DataLoader, TensorDataset
from descent import Descent
from model import Net

net = Net()
if os.path.exists("last.pt"):
    net.load_state_dict(torch.load("last.pt"))
optimizer = Descent(net.parameters(), {"lr": 1e-2})
loader = DataLoader(TensorDataset(torch.randn(40, 8), torch.randn(40, 1)), 4, shuffle=True)
# before
for epoch in range(1000):
    for x, y in loader:
        net.zero_grad()
        (net(x) - y).square().mean().backward()
        optimizer.step()
        torch.save(net.state_dict(), "last.pt")
        # step
"""
# Time passes only when the program says so, which makes a verdict on time exact on any machine.
FAKE_CLOCK = """
import time
spent = []
spend, time.perf_counter = spent.append, lambda: sum(spent, 0.0)
"""
FILES = {"descent.py": DESCENT, "model.py": MODEL, "train.py": TRAIN, ".gitignore": "data\nlast.pt\n"}


def at(mark, statement):
    """An edit that runs the statement at one of the comments above."""
    return (
        "model.py" if mark in ("forward", "backward") else "train.py",
        f"# {mark}\n",
        f"{statement}  # {mark}\n",
    )
