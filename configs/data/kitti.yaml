# KITTI 2012 and 2015: in equal shares for training, and one after the other for scoring.
name: mixture
sets: [kitti2012, kitti2015]
weights: []
root: null # a folder that holds both; or set data.roots.kitti2012 and data.roots.kitti2015
