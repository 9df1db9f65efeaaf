"""The learned models of each phase, and the published method."""
