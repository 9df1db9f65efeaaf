"""Detectors: each finds the people in a frame."""
