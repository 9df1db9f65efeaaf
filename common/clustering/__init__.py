"""Encodings, feature vectors and the cluster model."""
