# Generated scenes with depth, a moving camera, thin objects, blur and fog. Nothing is downloaded.
name: synthetic
generator:
  scenes: varied
  size: null # [height, width] of the training frames; null is augment.crop, so no pixel is wasted
  max_motion: 26 # pixels; on a 64x64 crop, the coarsest level sees what 200 would be on Sintel's frames
  val_size: [256, 320]
  val_pairs: 16
