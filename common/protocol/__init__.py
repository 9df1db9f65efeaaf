"""The messages between cameras and the coordinator, and their encrypted link."""
