# Decoupled weight decay, with clipping.
name: adamw
lr: 4.0e-4
betas: [0.9, 0.999]
weight_decay: 1.0e-4
clip_norm: 1.0
