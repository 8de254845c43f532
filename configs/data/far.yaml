# The varied scenes, plus fast objects, roads, still backdrops and letterbox bars. Nothing is downloaded.
name: synthetic
generator:
  scenes: far
  size: null # [height, width] of the training frames; null is augment.crop, so no pixel is wasted
  max_motion: 64 # pixels; a fast object moves up to twice as far
  val_size: [256, 384]
  val_pairs: 16
