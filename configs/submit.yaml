defaults:
  - _self_
  - data: synthetic

checkpoint: null # flowtrain-base, pwcnet-small, a file, or a run directory for its last checkpoint
trust_code: false # true imports the class that the checkpoint names, if it is not one of ours
output: submission # a folder
overwrite: false
device: auto # cpu, cuda or cuda:N
backend: auto # of the correlation: cuda, cpu or reference
