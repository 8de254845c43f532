# One encoder and one decoder for all levels, with several passes at each. It learns in minutes on a CPU.
name: pwcnet_recurrent
normalize_features: true
features: 24
radius: 3
widths: [48, 48, 48, 48] # of the decoder: a 1x1 layer, then 3x3 layers
dilations: [1, 2, 4]
passes: 2
inference_passes: 3
