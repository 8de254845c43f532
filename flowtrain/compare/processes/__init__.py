"""Run a side's command under the watcher, and leave nothing of it behind."""
