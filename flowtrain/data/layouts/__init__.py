"""Where each data set keeps its files. A layout only lists paths, and pair_files.py reads them.

Files are paired by name, so a missing one cannot shift the pairing. The user_*.py files are `data=folder`.
"""
