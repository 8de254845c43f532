# The paper's loss for FlyingChairs: sqrt(du^2 + dv^2 + epsilon), in units of 20 pixels.
name: l2
epsilon: 0.01
flow_unit: 20
level_weights: [0, 0, 0.005, 0.01, 0.02, 0.08, 0.32] # levels 0 (full size) to 6
# These weights assume a sum. Means would shrink the loss about 280 times against Adam's weight decay.
reduction: sum
