# Zoom, stretch and flips, with no rotation and no added motion.
zoom: [0.93, 2.0]
stretch: 0.2
horizontal_flip: 0.5
vertical_flip: 0.1

brightness: 0.4
contrast: 0.4
saturation: 0.4
hue_degrees: 57
relative_colour: 0.2
