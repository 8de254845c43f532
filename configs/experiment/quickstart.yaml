# @package _global_
# The default: a small network on generated frames, in under 10 minutes on two cores.
# What depends on the network, such as the learning rate, is in tuning/.
defaults:
  - override /model: pwcnet_recurrent
  - override /data: varied
  - override /augment: colour
  - override /loss: soft_epe
  - override /optimizer: adamw
  - override /schedule: one_cycle

model:
  normalize_features: true

augment:
  crop: [128, 128] # tuning/ makes it 64x64 for pwcnet_recurrent

train:
  steps: 1750
  steps_per_epoch: 250
  batch_size: 4

validation:
  max_pairs: 64
