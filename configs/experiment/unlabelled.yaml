# @package _global_
# Adapt trained weights to footage that has no ground truth. `train data=frames` takes it if no experiment is named.
defaults:
  - override /model: pwcnet_far
  - override /data: frames
  - override /augment: none
  - override /loss: unlabelled
  - override /optimizer: soap
  - override /schedule: one_cycle

checkpoint: flowtrain-base
follows: base

augment:
  crop: [128, 192]
  horizontal_flip: 0.5 # and no vertical one, since most footage has an up

optimizer:
  lr: 1.0e-3

train:
  steps: 1400
  steps_per_epoch: 350
  batch_size: 1
  plateau_steps: 700

validation:
  max_pairs: 8

# The block of the chosen network overrides the keys above.
for_model:
  pwcnet_far: # Its shipped weights have less to gain, and more to forget.
    augment: {crop: [160, 256]}
    loss:
      _target_: flowtrain.UnlabelledLoss
      level_weights: [1, 0.5, 1, 0.5, 0.25]
      anchor: 3.0
    optimizer: {lr: 1.0e-4}
    train: {steps: 280, steps_per_epoch: 70, plateau_steps: 210}
  # Too large for SOAP, and its six levels need a larger crop. These values are not tuned.
  pwcnet:
    model: {normalize_features: false} # as released; a checkpoint brings its own value
    augment: {crop: [320, 448]}
    optimizer: {name: adamw, lr: 3.0e-5}
    train: {steps: 10000, steps_per_epoch: 1000, batch_size: 4}
