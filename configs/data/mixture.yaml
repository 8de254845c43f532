# Several data sets. data=sintel,hd1k is short for data=mixture data.sets=[sintel,hd1k].
name: mixture
sets: []
weights: [] # each set's share of the training pairs; none gives equal shares
root: null # a folder that holds them all; data.roots.NAME places one elsewhere
