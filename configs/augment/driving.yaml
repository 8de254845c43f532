# For KITTI, whose frames are barely larger than the crop, and whose motion follows the road.
zoom: [0.98, 1.02]
rotation_degrees: 0.5
horizontal_flip: 0.5
relative_shift: 0.0025
relative_zoom: 0.01
relative_rotation_degrees: 0.5

brightness: 0.05
contrast: 0.2
saturation: 0.25
gamma: 0.35
hue_degrees: 36
