__version__ = "0.1.0"

RECORD_FORMAT_VERSION = 1  # of run.json and epochs.jsonl
# What `compare` may expect of this checkout; flowtrain/compare/worker/trial.py defines it.
COMPARE_PROTOCOL = 1
