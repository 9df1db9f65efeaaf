"""The site file: its schema, secrets, editing and unit check."""
