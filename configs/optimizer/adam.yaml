# The paper's: the weight decay is added to the gradient, so it depends on the loss's scale.
name: adam
lr: 1.0e-4
betas: [0.9, 0.999]
weight_decay: 4.0e-4
clip_norm: null
