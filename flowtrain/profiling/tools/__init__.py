"""Profilers that a run can turn on for a window of steps."""
