# A random crop and nothing else. The experiment sets the crop's size.
zoom: [1.0, 1.0]
rotation_degrees: 0
brightness: 0
noise: 0
