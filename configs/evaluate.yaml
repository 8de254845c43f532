defaults:
  - _self_
  - data: synthetic

checkpoint: null # flowtrain-base, pwcnet-small, a file, or a run directory for its last checkpoint; or several, as a,b
trust_code: false # true imports the class that the checkpoint names, if it is not one of ours
predictions: null # in its place, a folder of flow files that are named as the ground truth's are
baseline: none # dis: also score OpenCV's DIS
output: null # a JSON file
pictures: null # a folder, for pictures of the worst pairs
worst: 8
device: auto # cpu, cuda or cuda:N
backend: auto # of the correlation: cuda, cpu or reference
