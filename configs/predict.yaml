input: null # a folder or a video, if none is among the arguments
frames: null # which of a folder's images, such as 'left_#': * is any text, and # the frame's number
max_step: null # of that number within a pair; null: by the usual step
start: 0 # the first frame to use, counted from 0
stop: null # the first frame to leave out
stride: 1 # 2 uses every second frame
scale: 1.0 # 0.5 halves the frames for the network; the flow keeps the input's size and pixels
checkpoint: null # pwcnet-small, a file, or a run directory; null: flowtrain-base
trust_code: false # true imports the class that the checkpoint names, if it is not one of ours
output: predicted # a folder; for two images, also a flow file
format: flo # pfm, flo5, npy, npz, png (KITTI's) or none
backward: false # also the flow from each pair's second frame to its first
occlusion: false # also a mask of the first frame's pixels that the second does not show
pictures: auto # png, video or none; auto is a video for a video
with_frame: false # each picture shows the frame beside its flow
wheel: middlebury # or even, whose hues are evenly spaced
max_flow: null # the length in pixels that gets full colour; null follows the footage
overwrite: false
device: auto # cpu, cuda or cuda:N
backend: auto # of the correlation: cuda, cpu or reference
