"""Three training scripts that know nothing of flowtrain, for calibrate_compare.py to measure."""
