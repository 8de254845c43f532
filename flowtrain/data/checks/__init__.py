"""Checks of a data set: for damaged files, for flow in another convention, and for repeated pairs."""
