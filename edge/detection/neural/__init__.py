"""Detection by an optional neural network."""
