# Footage with no ground truth: root is a video, a folder of frames, or a folder of either.
_target_: flowtrain.Footage
root: null
frames: null # which images, such as 'left_#': * is any text, and # the frame's number
max_step: null # of that number within a pair; null: by the usual step
start: 0 # these three choose frames of each video or series, counted from 0
stop: null
stride: 1
skip_cuts: true
held_out: 0.1 # the fraction of the pairs to validate on
split: train
crop: ${oc.select:augment.crop,null} # an item is a random window, shrunk to this
check_flow: false
validation:
  split: val
  crop: null
  max_pixels: 600000 # larger frames are shrunk, or validation would take longer than training
