# The mean end-point error in pixels at every level, sharp enough to reward sub-pixel accuracy.
# It is small beside the summed losses, so use it with AdamW.
name: l2
epsilon: 1.0e-4
flow_unit: 1
level_weights: [1, 0, 0.5, 0.25, 0.125] # from level 0 (full size); the last serves all coarser levels
reduction: mean
