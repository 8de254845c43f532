# Needs no ground truth. The weights are relative to that of the census term.
_target_: flowtrain.UnlabelledLoss
smoothness: 10.0
edge_sharpness: 20.0 # how fast the smoothness fades at an edge in the frame
self_supervision: 1.0
inner_share: 0.7 # of the crop's height and width, for the self-supervision
level_weights: [1, 0.5, 0.25, 0.125, 0.0625] # of the self-supervision, from level 0 (full size)
anchor: 0.0 # holds hidden pixels to the flow of the first weights
