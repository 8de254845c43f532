# @package _global_
# The default: the small network on generated frames, in under 10 minutes on two cores.
# The learning rate depends on the network, so it is in tuning/.
defaults:
  - override /model: pwcnet_small
  - override /data: synthetic
  - override /augment: colour
  - override /loss: epe
  - override /optimizer: adamw
  - override /schedule: one_cycle

model:
  normalize_features: true

augment:
  crop: [128, 128]

train:
  steps: 2500
  steps_per_epoch: 250
  batch_size: 4

validation:
  max_pairs: 64
