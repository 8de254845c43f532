defaults:
  - submit_schema
  - _self_
  - data: synthetic

checkpoint: null # pwcnet-small, a file, or a run directory for its last checkpoint
output: submission # a folder
overwrite: false
device: auto # cpu, cuda or cuda:N
backend: auto # of the correlation: cuda, cpu or reference
