# KITTI 2015: root holds training/image_2/000000_10.png, 000000_11.png
# and training/flow_occ/000000_10.png.
name: kitti2015
root: null
split: all # the ground truth has no official split
