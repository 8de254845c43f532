"""Other projects' correlation layers, with their own names and arguments. See docs/replace-correlation.md."""
