"""The report of a live site's day, from the store."""
