"""Read and write files: flow, images and video. Nothing here knows of data sets.

Every reader raises a FlowtrainError that names the file and the cause.
"""
