# One encoder and one decoder, shared by all levels. It learns in minutes on a CPU.
name: pwcnet_small
normalize_features: true
features: 24
radius: 3
widths: [48, 48, 32, 32] # of the decoder: a 1x1 layer, then 3x3 layers
dilations: [2, 4, 1]
