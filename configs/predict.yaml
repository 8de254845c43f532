input: null # a folder or a video, if none is among the arguments
frames: null # which of a folder's images, such as 'left_#': * is any text, and # the frame's number
max_step: null # of that number within a pair; null: by the usual step
checkpoint: null # pwcnet-small, a file, or a run directory; null: flowtrain-base
trust_code: false # true imports the class that the checkpoint names, if it is not one of ours
output: predicted # a folder; for two images, also a flow file
format: flo # pfm, flo5, npy, png (KITTI's) or none
pictures: auto # png, video or none; auto is a video for a video
wheel: middlebury # or even, whose hues are evenly spaced
max_flow: null # the length in pixels that gets full colour; null follows the footage
overwrite: false
device: auto # cpu, cuda or cuda:N
backend: auto # of the correlation: cuda, cpu or reference
