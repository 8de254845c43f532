"""Metrics, the benchmark runner and flow pictures."""
