"""Point tables, track buffers, speed and compression."""
