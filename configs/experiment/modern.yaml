# @package _global_
# FlyingChairs with AdamW, clipping and one cycle to 4e-4, as in ezflow.
defaults:
  - override /model: pwcnet
  - override /data: chairs
  - override /augment: modern
  - override /loss: multiscale_l2
  - override /optimizer: adamw
  - override /schedule: one_cycle

model:
  normalize_features: true

augment:
  crop: [384, 448]

train:
  steps: 1200000
  steps_per_epoch: 2779 # one pass over the 22,232 training pairs
  batch_size: 8
