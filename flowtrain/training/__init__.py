"""Training. Start reading at trainer.py, which has the loop, and step.py, which has one step.

run.py puts a trainer together from a config, with the functions in builders.py. It and they see the whole
config, and hand each part only what that part needs.
"""
