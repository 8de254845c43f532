# @package _global_
# The recipe of the shipped weights pwcnet-small.
defaults:
  - override /model: pwcnet_recurrent
  - override /data: varied
  - override /augment: colour
  - override /loss: soft_epe
  - override /optimizer: soap
  - override /schedule: one_cycle

model:
  features: 32
  widths: [64, 64, 64, 64, 64]
  dilations: [1, 2, 4, 1]
  smooth_pyramid: true
  finest_inference_passes: 2

data:
  generator:
    max_motion: 28
    flat_share: 0.25

augment:
  crop: [64, 96]
  noise_share: 0.5

schedule:
  warmup_share: 0.02

train:
  steps: 16000
  steps_per_epoch: 800
  batch_size: 8
  checkpoint_minutes: 5
