# The rate rises linearly to optimizer.lr,
# then falls linearly to zero at train.steps.
name: one_cycle
# The share of the run spent rising.
warmup_share: 0.05
