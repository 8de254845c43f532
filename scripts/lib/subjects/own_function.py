"""A small denoiser with an autograd.Function of its own, a loader worker and gradient accumulation."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor) -> Tensor:
        context.save_for_backward(features)
        return features * features.sigmoid()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        # planted here
        (features,) = context.saved_tensors
        gate = features.sigmoid()
        return gradient * gate * (1 + features * (1 - gate))


class Gate(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return Swish.apply(features)


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(3, 48, 3, 2, 1), nn.ReLU(), nn.Conv2d(48, 96, 3, 1, 1))
        self.gate = Gate()
        self.decoder = nn.Sequential(
            nn.Conv2d(96, 48, 3, 1, 1), nn.ReLU(), nn.ConvTranspose2d(48, 3, 4, 2, 1)
        )

    def forward(self, images: Tensor) -> Tensor:
        return images + self.decoder(self.gate(self.encoder(images)))


class NoisyImages(Dataset[tuple[Tensor, Tensor]]):
    def __len__(self) -> int:
        return 20_000

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        clean = nn.functional.interpolate(torch.rand(1, 3, 8, 8), 64, mode="bilinear")[0]
        return clean + 0.1 * torch.randn_like(clean), clean


def main() -> None:
    torch.manual_seed(1)
    model = Denoiser()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for number, (noisy, clean) in enumerate(DataLoader(NoisyImages(), 4, shuffle=True, num_workers=1), 1):
        (nn.functional.l1_loss(model(noisy), clean) / 2).backward()
        if number % 2 == 0:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    main()
