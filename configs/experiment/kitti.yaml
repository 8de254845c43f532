# @package _global_
# The paper's fine-tuning on KITTI 2012 and 2015, with mmflow's schedule: stages from 3e-5 and 2e-5.
defaults:
  - override /model: pwcnet
  - override /data: kitti
  - override /augment: driving
  - override /loss: robust
  - override /optimizer: adam
  - override /schedule: stages

follows: things

model:
  normalize_features: true

augment:
  crop: [320, 896]

loss:
  # The ground truth is sparse, so level 2 is scored at full size: 16 times the pixels, at 0.005 / 16.
  level_weights: [0, 0, 0, 0.01, 0.02, 0.08, 0.32]
  full_size_weight: 0.0003125

optimizer:
  lr: 3.0e-5

schedule:
  stage_factors: [1.0, 0.6666667]

train:
  steps: 300000
  steps_per_epoch: 5000
  batch_size: 4
