# @package _global_
# The paper's FlyingChairs stage, with feature normalisation and our own augmentation.
defaults:
  - override /model: pwcnet
  - override /data: chairs
  - override /augment: full
  - override /loss: multiscale_l2
  - override /optimizer: adam
  - override /schedule: step

model:
  normalize_features: true

augment:
  crop: [384, 448]

train:
  steps: 1200000
  steps_per_epoch: 2779 # one pass over the 22,232 training pairs
  batch_size: 8
  plateau_steps: 1000
