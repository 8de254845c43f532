# KITTI 2012: root holds training/colored_0 (or the grey image_0), training/flow_occ
# and, for out_noc, training/flow_noc.
name: kitti2012
root: null
split: all # the ground truth has no official split
