# @package _global_
# The modern recipe's second stage, on FlyingThings3D.
defaults:
  - override /model: pwcnet
  - override /data: things
  - override /augment: modern
  - override /loss: multiscale_l2
  - override /optimizer: adamw
  - override /schedule: one_cycle

follows: modern

model:
  normalize_features: true

data:
  max_flow: 1000

augment:
  crop: [384, 768]

optimizer:
  lr: 1.25e-4

train:
  steps: 1200000
  steps_per_epoch: 5000
  batch_size: 4

validation:
  max_pairs: 256
