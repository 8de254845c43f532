"""The loggers that `logger=` adds to TensorBoard.

choosing.py    which loggers there are, and how a run starts them
csv_file.py    metrics.csv
service.py     what Weights & Biases and MLflow share: each step is sent once, across kills and resumes
wandb_logger.py, mlflow_logger.py    the calls to each of the two
"""
