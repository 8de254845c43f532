checkpoint: null # flowtrain-base, pwcnet-small, a file, or a run directory for its last checkpoint
trust_code: false # true imports the class that the checkpoint names, if it is not one of ours
output: flow.onnx
overwrite: false
size: null # the frames' [height, width]; null is [436, 1024], or the nearest size within the range
min_size: null # with these two the graph takes a range of sizes, and `size` sets its pyramid's depth
max_size: null
