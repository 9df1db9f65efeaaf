"""The live and recorded loops, status and replay."""
