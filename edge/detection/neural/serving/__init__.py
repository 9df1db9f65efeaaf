"""Clients and servers through which cameras share one network."""
