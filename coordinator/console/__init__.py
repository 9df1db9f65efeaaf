"""The control room's web console and the JSON API behind it, which the command line uses too."""
