"""PWC-Net, its small relative, and their parts."""
