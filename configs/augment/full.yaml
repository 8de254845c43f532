# For data sets on disk. The ranges are close to those of published PWC-Net recipes.
zoom: [0.9, 1.5]
stretch: 0.15
rotation_degrees: 10
horizontal_flip: 0.5
vertical_flip: 0.1
relative_shift: 0.01
relative_zoom: 0.015
relative_rotation_degrees: 1

brightness: 0.4
contrast: 0.4
saturation: 0.4
gamma: 0.35
hue_degrees: 60
relative_colour: 0.06
noise: 0.04
