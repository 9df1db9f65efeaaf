"""Code shared by the cameras and the coordinator: messages, trajectories, geometry, clustering and configuration."""
