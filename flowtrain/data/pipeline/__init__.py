"""From the pairs of a data set to an augmented batch on the device."""
