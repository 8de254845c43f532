"""Flow formats, data sets, the generator, augmentation and loading."""
