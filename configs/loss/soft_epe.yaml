# The error in pixels to the power 0.7, so that hidden pixels, which cannot be matched, do not drown the rest.
name: robust
epsilon: 0.05
exponent: 0.7
flow_unit: 1
level_weights: [1, 0.5, 0.25, 0.125, 0.0625] # from level 0 (full size); the last serves all coarser levels
reduction: mean
