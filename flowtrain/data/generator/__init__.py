"""Generated pairs with exact ground truth.

synthetic.py draws the plain scenes, and varied.py those with depth. Both paint layers (layers.py) on a
canvas (canvas.py), which explains why the ground truth is exact.
"""
