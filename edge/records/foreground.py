"""The result of background subtraction: flags for each pixel of a frame."""

from dataclasses import dataclass

from common.geometry.arrays import ByteArray

# The bits of `Foreground.pixel_flags`.
FOREGROUND_BIT = 1  # differs from the background
NON_SHADOW_BIT = 2  # and no shadow or reflection explains the difference
STATIC_BIT = 4  # and has had this value for about a second

STATIC_DIFFERENCE_THRESHOLD = 14  # grey levels within which a pixel is unchanged
SHADOW_PIXEL_WEIGHT = 0.7  # of a pixel that may be a shadow


@dataclass(frozen=True)
class Foreground:
    """The result of background subtraction on one frame."""

    planes: ByteArray
    """Y, U and V after illumination compensation."""
    pixel_flags: ByteArray
    """Each pixel's `FOREGROUND_BIT`, `NON_SHADOW_BIT` and `STATIC_BIT`."""
    has_lighting_changed: bool
    """Whether the lighting has just changed in a way that alters people's colours."""
