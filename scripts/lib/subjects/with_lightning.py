"""A small language model under Lightning, with its progress bar, logger, clipping and validation."""

import lightning
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

WORDS, LENGTH, WIDTH = 512, 64, 128


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)

    def forward(self, features: Tensor) -> Tensor:
        # planted here
        return self.linear(self.norm(features))


class LanguageModel(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, WIDTH), Head()
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def loss(self, text: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        scores = self.head(self.encoder(self.embedding(text[:, :-1]), mask, is_causal=True))
        return nn.functional.cross_entropy(scores.flatten(0, 1), text[:, 1:].flatten())

    def training_step(self, batch: list[Tensor]) -> Tensor:
        loss = self.loss(batch[0])
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("validation_loss", self.loss(batch[0]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=3e-4)


def main() -> None:
    lightning.seed_everything(7)
    training, held_out = (TensorDataset(torch.randint(WORDS, (n, LENGTH + 1))) for n in (640, 32))
    trainer = lightning.Trainer(max_epochs=1000, gradient_clip_val=1.0)
    trainer.fit(LanguageModel(), DataLoader(training, 16, shuffle=True), DataLoader(held_out, 16))


if __name__ == "__main__":
    main()
