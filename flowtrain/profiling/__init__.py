"""The phase clock, run records, provenance and observer hooks."""
