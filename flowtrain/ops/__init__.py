"""The correlation layer with its three backends, and the warp."""
