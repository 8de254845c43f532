# @package _global_
# Adapt trained weights to other data. `train checkpoint=ANY data=OTHER` takes it if no experiment is named.
# These values are tuned on pwcnet-small.
defaults:
  - override /model: pwcnet_recurrent
  - override /data: varied
  - override /augment: colour
  - override /loss: soft_epe
  - override /optimizer: soap
  - override /schedule: one_cycle

follows: small

augment:
  crop: [128, 192]
  zoom: [0.35, 1.2] # zooming out brings large motion, and what it hides, within a small crop
  rotation_degrees: 15
  horizontal_flip: 0.5
  vertical_flip: 0.5
  relative_shift: 0.01
  relative_zoom: 0.01
  relative_rotation_degrees: 0.5
  relative_colour: 0.02
  noise_share: 0.5

optimizer:
  lr: 1.0e-3

train:
  steps: 700
  steps_per_epoch: 175
  batch_size: 2

validation:
  max_pairs: 8

# The block of the chosen network overrides the keys above.
for_model:
  pwcnet_far: # On smaller crops, its error on fast motion in whole frames rose.
    augment: {crop: [256, 384]}
    loss: {level_weights: [1, 0.5, 1, 0.5, 0.25, 0.125]}
    optimizer: {lr: 2.0e-4}
    train: {steps: 280, steps_per_epoch: 70, batch_size: 1}
  # Too large for SOAP, and its six levels need a larger crop. The rate is that of the paper's fine-tuning.
  pwcnet:
    model: {normalize_features: false} # as released; a checkpoint brings its own value
    augment: {crop: [320, 448], zoom: [0.9, 1.5], vertical_flip: 0}
    loss: {level_weights: [0, 0, 1, 0.5, 0.25, 0.125]}
    optimizer: {name: adamw, lr: 3.0e-5}
    train: {steps: 10000, steps_per_epoch: 1000, batch_size: 4}
    validation: {max_pairs: 64}
