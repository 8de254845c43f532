# @package _global_
# PWC-Net+ for KITTI: four stages, from 4e-5, 4e-5, 2e-5 and 1e-5.
defaults:
  - override /model: pwcnet
  - override /data: kitti
  - override /augment: full
  - override /loss: robust
  - override /optimizer: adam
  - override /schedule: stages

follows: things

model:
  normalize_features: true

augment:
  crop: [320, 896]
  rotation_degrees: 2 # more would zoom the crop far in, on frames this flat
  vertical_flip: 0

loss:
  exponent: 0.2
  enlarge: 2 # levels 6 to 3 are scored at the next finer level's size
  level_weights: [0, 0, 0, 0.0025, 0.005, 0.02, 0.08]
  full_size_weight: 0.001

optimizer:
  lr: 4.0e-5

schedule:
  stage_factors: [1.0, 1.0, 0.5, 0.25]

train:
  steps: 600000
  steps_per_epoch: 5000
  batch_size: 4
