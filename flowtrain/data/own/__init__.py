"""The user's own data set class, which `data._target_` names.

section.py    splits the config's section into a training and a validation set
pairs.py      builds the data set, and calls it
items.py      converts an item into a Sample, or says what is wrong with it
built_in.py   the other direction: one of flowtrain's data sets as such a class
"""
