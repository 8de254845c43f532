"""Turn measurements into verdicts. Nothing here starts a process."""
