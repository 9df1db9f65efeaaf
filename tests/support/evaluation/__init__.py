"""Accuracy metrics and scenarios that the tests and the benchmarks share."""
