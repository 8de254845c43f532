"""The commands. Only this folder knows Hydra and argparse."""
