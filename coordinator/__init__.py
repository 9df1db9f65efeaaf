"""The site-wide side: it receives batches from the cameras and emits alerts."""
