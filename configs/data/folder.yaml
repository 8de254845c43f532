# Your own: root holds frames/0001.png, frames/0002.png and flow/0001.flo,
# or NAME_img1.png, NAME_img2.png and NAME_flow.flo.
name: folder
root: null
split: auto # by folders named train, val and test; all, if there are none
frames: null # which images, such as 'left_#': * is any text, and # the frame's number
max_step: null # of that number within a pair; null: by the usual step
flow_order: uv # or vu; bgr for a KITTI PNG with red and blue swapped
flow_scale: [1, 1] # of u and v, to give pixels to the right and down
flow_unknown: null # a stored value that marks unknown flow
