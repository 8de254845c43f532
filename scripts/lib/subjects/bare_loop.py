"""A small image classifier: a bare loop with no DataLoader and no seed, and with dropout and BatchNorm."""

import torch
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, images: Tensor) -> Tensor:
        return nn.functional.max_pool2d(self.norm(self.conv(images)).relu(), 2)


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dropout, self.linear = nn.Dropout(0.2), nn.Linear(128, 10)

    def forward(self, features: Tensor) -> Tensor:
        # planted here
        return self.linear(self.dropout(features.mean((2, 3))))


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks, self.head = nn.Sequential(Block(3, 32), Block(32, 64), Block(64, 128)), Head()

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.blocks(images))


def main() -> None:
    images, labels = torch.randn(1024, 3, 32, 32), torch.randint(10, (1024,))
    model = Classifier()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for step in range(1, 100_001):
        chosen = torch.randint(len(images), (64,))
        loss = nn.functional.cross_entropy(model(images[chosen]), labels[chosen])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
            torch.save(model.state_dict(), "classifier.pt")


if __name__ == "__main__":
    main()
