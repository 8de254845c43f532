"""Frames that have no ground truth, for data=frames.

dataset.py   the data set class, which holds pairs out and cuts random windows from the others
clips.py     finds the videos and the series of images below a path
motion.py    tells motion from a scene cut or a repeated frame
"""
