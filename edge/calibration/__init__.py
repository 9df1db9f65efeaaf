"""Estimation of the height map and of the metric scale."""
