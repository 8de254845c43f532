"""The step, the loop, losses, schedules and checkpoints."""
