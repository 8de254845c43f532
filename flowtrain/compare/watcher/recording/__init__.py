"""Store what the script's first steps compute, for the check of the numerics."""
