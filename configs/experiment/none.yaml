# @package _global_
# No recipe: the groups in train.yaml, as they are.
# Your own experiment=FILE.yaml starts from here, unless it names another under `defaults`.
model:
  normalize_features: true
