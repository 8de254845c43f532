"""Run a network on whole frames, and score, draw or store its flow.

runner.py      scores a data set, for `evaluate` and for validation
metrics.py     each benchmark's metrics
estimates.py   the flow to be scored: a network's, or another tool's files
report.py      the results of `evaluate`: a table, JSON, and pictures of the worst pairs
pictures.py    flow and its error as colour
submission.py  the files that `submit` writes
prediction.py  the files that `predict` writes, through write_queue.py
"""
