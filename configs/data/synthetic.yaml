# Textured, occluding layers with exact ground truth. Nothing is downloaded.
name: synthetic
generator:
  size: null # [height, width] of the training frames; null is augment.crop, so no pixel is wasted
  max_motion: 32 # the largest shift of a layer, in pixels
  val_size: [256, 320]
  val_pairs: 16
