"""Batches, and their delivery to the coordinator."""
