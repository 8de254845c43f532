"""The part of `time` and `compare` that runs inside the user's own Python process.

This folder is copied onto the command's PYTHONPATH as `flowtrain_watcher`. It therefore imports nothing of
flowtrain, needs no package but torch, and runs on Python 3.9. It uses torch's public names alone.

start.py is called before the script's first line. It sets up guard/, imports.py, seeds.py and coverage.py.
Once the script has imported torch, steps.py finds its steps and phases. turns.py times them, holds the script
between turns, and on request uses recording/ and profiling.py. heap.py and cores.py reduce the noise.
"""
