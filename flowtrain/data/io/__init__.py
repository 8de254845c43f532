"""Read and write frames, flow and video."""
