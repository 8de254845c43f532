# MPI Sintel, clean pass: root holds training/clean/SCENE/frame_0001.png
# and training/flow/SCENE/frame_0001.flo.
name: sintel_clean
root: null
split: all # the ground truth has no official split
