"""Observers of a training run: the console, TensorBoard, warnings, profilers and the user's own."""
