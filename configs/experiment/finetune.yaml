# @package _global_
# Adapt trained weights to other data. `train checkpoint=ANY data=OTHER` takes it if no experiment is named.
# What depends on the network is in tuning/.
defaults:
  - override /model: pwcnet_recurrent
  - override /data: varied
  - override /augment: colour
  - override /loss: soft_epe
  - override /optimizer: soap
  - override /schedule: one_cycle

augment:
  crop: [128, 192]
  horizontal_flip: 0.5
  vertical_flip: 0.1

optimizer:
  lr: 2.0e-4

train:
  steps: 500
  steps_per_epoch: 125
  batch_size: 2

validation:
  max_pairs: 16
