# The experiment chooses an option from each group, then sets its own values on top.
# The command line has the last word. `flowtrain train --show-config` prints the result.
defaults:
  - _self_
  - model: pwcnet
  - data: synthetic
  - augment: none
  - loss: multiscale_l2
  - optimizer: adam
  - schedule: step
  - profile: none
  - experiment: quickstart
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

run_dir: null # a new folder under runs/
resume: null # a run directory to go on with, or auto: run_dir's run, if it has one
checkpoint: null # to start from its weights: flowtrain-base, pwcnet-small, a file, or a run directory
trust_code: false # true imports the classes and hooks that only `checkpoint` or the resumed run names
seed: 0
device: auto # cpu, cuda or cuda:N
backend: auto # of the correlation: cuda, cpu or reference
logger: [] # besides TensorBoard: csv, wandb, mlflow
hooks: [] # your own, as FILE.py:Class or module.Class

# A run makes its own directory and keeps its own records, so Hydra is to write nothing.
hydra:
  output_subdir: null
  run:
    dir: . # any other value stands for run_dir
  sweep:
    dir: "" # run_dir, or else a new folder under runs/
