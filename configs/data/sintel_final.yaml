# MPI Sintel, final pass: root holds training/final/SCENE/frame_0001.png
# and training/flow/SCENE/frame_0001.flo.
name: sintel_final
root: null
split: all # the ground truth has no official split
