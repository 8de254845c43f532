# FlyingThings3D: root holds frames_cleanpass/ and optical_flow/, or the subset release's train/ and val/.
name: things
root: null
split: auto # train for training and val (the full release's TEST) for scoring; or train, val, all
render_pass: clean # final or both, in the full release
views: left_forward # all: both cameras, forward and backward
