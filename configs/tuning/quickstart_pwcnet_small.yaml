# @package _global_
optimizer:
  lr: 7.0e-3
  betas: [0.9, 0.99]

train:
  plateau_steps: 200
