# @package _global_
optimizer:
  lr: 2.0e-4

train:
  plateau_steps: 400
