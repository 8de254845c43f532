"""Measure a training script's speed and results, and compare them between revisions.

The first revision is side A and the second is side B. In a round, each side starts a new process, and the two
take turns at training steps. Each command has one file here, whose result is also its JSON report:
timing.py (`time`), comparison.py and runs.py (`compare`), bisection.py (`bisect`) and history.py (`history`).
Start with comparison.py. The commands build on these folders, each of which uses only those listed after it:

    measuring/   The harness, which inspects two sides and then times rounds until there is a verdict.
    processes/   Starts a side's command, gives it turns, freezes it, and leaves nothing of it behind.
    project/     Reads the user's repository, and makes each side's temporary copy of it.
    analysis/    Turns measurements into verdicts: statistics, numerics, and where the time went.
    watcher/     Runs inside the user's own Python, where it finds the steps and protects the user's files.

reports/ turns a command's result into HTML, Markdown and text.
"""
