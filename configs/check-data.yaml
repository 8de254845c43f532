defaults:
  - _self_
  - data: synthetic

output: null # a JSON file, with every finding
