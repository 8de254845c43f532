"""Everything between the files on disk and a batch on the device.

config.py     the `data` section of a config
datasets.py   open_dataset, the entry point; roots.py finds the folder for it
sample.py     the Sample that every data set yields
layouts/      where each data set keeps its files, and how a pair of them is read
generator/    generated pairs, for data=synthetic and data=varied
own/          the user's own data set class, for data._target_
footage/      video and frames with no ground truth, for data=frames
pipeline/     from samples to an augmented batch: mixing, collating, workers and augmentation
io/           the formats of flow, images and video, and which frames follow each other
checks/       look for damaged files, flow in another convention, and repeated pairs
"""
