"""A camera's interface to a neural detector, in whichever process that runs."""

from collections.abc import Callable
from typing import Protocol

from common.geometry.arrays import ByteArray, FloatArray


class InferenceClient(Protocol):
    """A camera has at most one inference in flight. For a live camera, neither method blocks."""

    def request_inference(self, priority: float, get_image: Callable[[], ByteArray]) -> bool:
        """Request inference, with `priority` from 0 to 1, on the BGR frame that `get_image` returns.

        Return whether the frame was accepted. If not, the camera retries with its next frame.
        """

    def poll_result(self) -> FloatArray | None:
        """Return, once, the detections in the last accepted frame, or None while there is no result.

        Each row is left, top, right and bottom as fractions of the frame size, and a score. A result may never arrive.
        """
