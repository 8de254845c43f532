# @package _global_
# PWC-Net+ for Sintel: five stages, from 5e-5, 3e-5, 2e-5, 1e-5 and 5e-6.
defaults:
  - override /model: pwcnet
  - override /data: sintel_kitti_hd1k
  - override /augment: full
  - override /loss: multiscale_l2
  - override /optimizer: adam
  - override /schedule: stages

follows: things

model:
  normalize_features: true

augment:
  crop: [320, 768]
  vertical_flip: 0
  noise: 0

loss:
  level_weights: [0, 0, 0, 0.01, 0.02, 0.08, 0.32]
  full_size_weight: 0.0005
  exponent: 0.4

optimizer:
  lr: 5.0e-5

schedule:
  stage_factors: [1.0, 0.6, 0.4, 0.2, 0.1]

train:
  steps: 750000
  steps_per_epoch: 5000
  batch_size: 4

validation:
  max_pairs: 256
