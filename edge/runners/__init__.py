"""The loops that feed a camera, live or recorded, and their Ray actors."""
