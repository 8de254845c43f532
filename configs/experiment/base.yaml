# @package _global_
# The recipe of the shipped weights flowtrain-base. It starts from what scripts/start_base.py writes.
defaults:
  - override /model: pwcnet_far
  - override /data: far
  - override /augment: colour
  - override /loss: soft_epe
  - override /optimizer: soap
  - override /schedule: one_cycle

augment:
  crop: [160, 256]
  relative_colour: 0.05
  noise: 0 # the scenes have their own

loss:
  level_weights: [1, 0.5, 1, 0.5, 0.25, 0.125]
  matching_weight: 5
  choice_weight: 32

optimizer:
  lr: 1.6e-3

schedule:
  warmup_share: 0.02

train:
  steps: 13000
  steps_per_epoch: 1000
  batch_size: 4
