"""The folder layouts. Each lists its pairs by name, so a gap cannot shift the pairing."""
