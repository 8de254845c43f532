__version__ = "0.1.0"

RECORD_FORMAT_VERSION = 1  # of run.json and epochs.jsonl
