"""Generated pairs with exact ground truth.

synthetic.py draws the plain scenes, varied.py those with depth, and far.py adds fast objects to those. All
paint layers (layers.py) on a canvas (canvas.py), which explains why the ground truth is exact.
"""
