# For generated frames, whose geometry never repeats anyway.
brightness: 0.3
contrast: 0.3
saturation: 0.5
gamma: 0.3
relative_colour: 0.1
noise: 0.015
