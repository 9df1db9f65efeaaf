"""The inference client for recordings. The camera blocks on each inference, so results never depend on timing."""

from collections.abc import Callable

from common.geometry.arrays import ByteArray, FloatArray

DetectFunction = Callable[[ByteArray], FloatArray]
"""`DetectionNetwork.detect_people`, or a remote call of it."""


class BlockingInferenceClient:
    """An `InferenceClient` that calls `detect` synchronously, and accepts every request."""

    def __init__(self, detect: DetectFunction) -> None:
        self._detect = detect
        self._detections: FloatArray | None = None

    def request_inference(self, priority: float, get_image: Callable[[], ByteArray]) -> bool:
        self._detections = self._detect(get_image())
        return True

    def poll_result(self) -> FloatArray | None:
        detections = self._detections
        self._detections = None
        return detections
