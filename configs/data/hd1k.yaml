# HD1K: root holds hd1k_input/image_2/000000_0010.png
# and hd1k_flow_gt/flow_occ/000000_0010.png.
name: hd1k
root: null
split: all # the ground truth has no official split
