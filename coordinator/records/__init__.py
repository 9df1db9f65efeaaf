"""The types that the coordinator's stages share."""
