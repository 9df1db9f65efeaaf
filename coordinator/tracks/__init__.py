"""The people in one camera's view, which the rules and the alerts read."""
