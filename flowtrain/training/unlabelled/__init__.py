"""Learn from frames that have no ground truth.

loss.py       the terms of the loss
exercises.py  the harder pairs with known flow, on which the network supervises itself
"""
