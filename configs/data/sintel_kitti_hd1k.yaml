# PWC-Net+'s batch of four: two Sintel pairs, one of KITTI 2015 and one of HD1K at half size.
name: mixture
sets: [sintel, kitti2015, hd1k]
weights: [2, 1, 1]
half_size: [hd1k]
root: null # a folder that holds all three; data.roots.NAME places one elsewhere
