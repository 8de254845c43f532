# Middlebury: root holds other-data/SEQUENCE/frame10.png, frame11.png
# and other-gt-flow/SEQUENCE/flow10.flo.
name: middlebury
root: null
split: all # the ground truth has no official split
