"""The part of `time` and `compare` that runs inside the user's own Python process.

This folder is copied onto the command's PYTHONPATH as `flowtrain_watcher`, and `start.py` is called before
the script's first line. It therefore imports nothing of flowtrain, needs no package but torch, and runs on
Python 3.9. It uses torch's public names alone.

    start       sets up what is needed before torch is imported: guard, imports, seeds, ports, coverage
    guard       keeps the script's writes from the user's files: diversions, overlay, listings, savers
    steps       finds the script's steps and phases
    session     times the steps, and holds the script between turns
    heap        steadies the memory that the steps use
    cores       gives both sides the same ones
    recording   stores what the first steps compute: batches, modules, optimizers, followers
    profiling   runs later steps under torch.profiler
"""
