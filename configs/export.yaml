defaults:
  - export_schema
  - _self_

checkpoint: null # pwcnet-small, a file, or a run directory for its last checkpoint
output: flow.onnx
overwrite: false
size: [436, 1024] # the frames' height and width
