# Spring: root holds train/SEQUENCE/frame_left/ and train/SEQUENCE/flow_FW_left/.
name: spring
root: null
split: all # the ground truth has no official split
views: all # both cameras, forward and backward, as the benchmark scores; or left_forward
