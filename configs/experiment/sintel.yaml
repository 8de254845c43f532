# @package _global_
# The paper's fine-tuning on Sintel, with mmflow's schedule: stages from 3e-5 and 2e-5.
defaults:
  - override /model: pwcnet
  - override /data: sintel
  - override /augment: full
  - override /loss: robust
  - override /optimizer: adam
  - override /schedule: stages

follows: things

model:
  normalize_features: true

augment:
  crop: [384, 768]
  vertical_flip: 0
  noise: 0

optimizer:
  lr: 3.0e-5

schedule:
  stage_factors: [1.0, 0.6666667]

train:
  steps: 300000
  steps_per_epoch: 5000
  batch_size: 4

validation:
  max_pairs: 256
