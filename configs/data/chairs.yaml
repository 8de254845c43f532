# FlyingChairs: root holds data/00001_img1.ppm, 00001_img2.ppm and 00001_flow.flo.
name: chairs
root: null
split: auto # train for training and val for scoring; or train, val, all
split_file: null # FlyingChairs_train_val.txt, if it is not in or beside root
