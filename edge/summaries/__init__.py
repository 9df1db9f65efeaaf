"""Feature vectors and their local clusters."""
