"""Array types, homographies and polygons."""
