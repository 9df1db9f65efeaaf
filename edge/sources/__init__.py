"""Sources of frames and trajectories: files, directories and streams."""
