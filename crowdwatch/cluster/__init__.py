"""The Ray launcher, the head, nodes and their keys."""
