defaults:
  - check-data_schema
  - _self_
  - data: synthetic

output: null # a JSON file, with every finding
