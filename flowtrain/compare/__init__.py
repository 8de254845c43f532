"""Paired experiments between revisions, recorded runs side by side, and their reports."""
