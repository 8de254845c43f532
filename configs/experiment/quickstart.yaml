# @package _global_
# The default: a small network on generated frames, in under 10 minutes on two cores.
defaults:
  - override /model: pwcnet_recurrent
  - override /data: varied
  - override /augment: colour
  - override /loss: soft_epe
  - override /optimizer: adamw
  - override /schedule: one_cycle

augment:
  crop: [128, 128]

train:
  steps: 1750
  steps_per_epoch: 250
  batch_size: 4

validation:
  max_pairs: 64

# The block of the chosen network overrides the keys above.
for_model:
  pwcnet_recurrent:
    augment:
      crop: [64, 64] # it matches at half size, so this holds as many cells as 128x128 does for the others
    optimizer: {lr: 5.0e-3, betas: [0.9, 0.99]}
    train: {plateau_steps: 200}
  pwcnet_far:
    optimizer: {lr: 4.0e-3, betas: [0.9, 0.99]}
    train: {plateau_steps: 200}
  pwcnet_small:
    optimizer: {lr: 7.0e-3, betas: [0.9, 0.99]}
    train: {plateau_steps: 200}
  pwcnet:
    model: {normalize_features: true}
    optimizer: {lr: 2.0e-4}
    train: {plateau_steps: 400}
