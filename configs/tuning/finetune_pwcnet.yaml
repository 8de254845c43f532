# @package _global_
# Too large for SOAP, and its six levels need a larger crop. The rate is that of the paper's fine-tuning.
augment:
  crop: [320, 448]
  zoom: [0.9, 1.5]
  vertical_flip: 0

loss:
  level_weights: [0, 0, 1, 0.5, 0.25, 0.125]

optimizer:
  name: adamw
  lr: 3.0e-5

train:
  steps: 10000
  steps_per_epoch: 1000
  batch_size: 4

validation:
  max_pairs: 64
