# @package _global_
# The paper's second stage, on FlyingThings3D, with its short schedule.
defaults:
  - override /model: pwcnet
  - override /data: things
  - override /augment: full
  - override /loss: multiscale_l2
  - override /optimizer: adam
  - override /schedule: step

follows: chairs

model:
  normalize_features: true

data:
  max_flow: 1000

augment:
  crop: [384, 768]

optimizer:
  lr: 1.0e-5

schedule:
  milestones: [200000, 300000, 400000]

train:
  steps: 500000
  steps_per_epoch: 5000
  batch_size: 4

validation:
  max_pairs: 256
