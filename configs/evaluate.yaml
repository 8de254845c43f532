defaults:
  - evaluate_schema
  - _self_
  - data: synthetic

checkpoint: null # a file, or a run directory for its last checkpoint
output: null # a JSON file
device: auto # cpu, cuda or cuda:N
backend: auto # of the correlation: cuda, cpu or reference
