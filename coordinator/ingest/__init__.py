"""Receiving, validating, ordering and acknowledging batches."""
