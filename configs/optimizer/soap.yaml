# AdamW in each layer's eigenbasis. It needs fewer steps, and suits small networks.
name: soap
lr: 4.0e-3
betas: [0.9, 0.99]
weight_decay: 1.0e-4
clip_norm: 1.0
