# @package _global_
augment:
  crop: [64, 64] # it matches at half size, so this holds as many cells as 128x128 does for the others

optimizer:
  lr: 5.0e-3
  betas: [0.9, 0.99]

train:
  plateau_steps: 200
