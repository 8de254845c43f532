"""Training with several processes, under torchrun."""
