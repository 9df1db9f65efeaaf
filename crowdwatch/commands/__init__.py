"""The implementation of the commands, without argument parsing."""
