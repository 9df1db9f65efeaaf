"""The results of `analyze`."""
