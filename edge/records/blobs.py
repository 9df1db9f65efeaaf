"""The columns of a *blob*: one row of floats about a connected component of the foreground.

The first four are its bounding box, as in a detection.
"""

AREA = 4  # its foreground pixels that are not shadow
MOVING_RATIO = 5  # the fraction of those that are not static
SILHOUETTE_IOU = 6  # its intersection over union with an upright silhouette of its height
BLOB_FIELD_COUNT = 7
