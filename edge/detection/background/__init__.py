"""Detection by background subtraction."""
