"""Crowd occupancy and optical flow."""
