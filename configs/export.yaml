checkpoint: null # flowtrain-base, pwcnet-small, a file, or a run directory for its last checkpoint
trust_code: false # true imports the class that the checkpoint names, if it is not one of ours
output: flow.onnx
overwrite: false
size: [436, 1024] # the frames' height and width
