"""Measure a run: the phase clock, the epochs' records, what ran on what, and the profilers in tools/."""
