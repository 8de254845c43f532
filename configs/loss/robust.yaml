# The paper's loss for fine-tuning: (|du| + |dv| + epsilon) ^ exponent, in units of 20 pixels.
name: robust
epsilon: 0.01
exponent: 0.4
flow_unit: 20
level_weights: [0, 0, 0.005, 0.01, 0.02, 0.08, 0.32] # levels 0 (full size) to 6
reduction: sum
