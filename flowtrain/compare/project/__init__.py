"""The user's project: its revisions, and the temporary copy that each side runs in."""
