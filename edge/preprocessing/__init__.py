"""Stabilisation and camera health."""
