"""One camera: frames in, trajectories and cluster summaries out."""
