"""The types and constants that the stages of a camera share."""
