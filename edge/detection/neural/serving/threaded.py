"""The inference client for a short check of a stream, without Ray. Inference runs concurrently with the camera."""

from collections.abc import Callable
from concurrent.futures import Executor, Future

from common.geometry.arrays import ByteArray, FloatArray
from edge.detection.neural.serving.direct import DetectFunction


class ThreadedInferenceClient:
    """An `InferenceClient` that runs `detect` on `executor`, one frame at a time."""

    def __init__(self, detect: DetectFunction, executor: Executor) -> None:
        self._detect = detect
        self._executor = executor
        self._future: Future[FloatArray] | None = None

    def request_inference(self, priority: float, get_image: Callable[[], ByteArray]) -> bool:
        if self._future and not self._future.done():
            return False
        self._future = self._executor.submit(self._detect, get_image())
        return True

    def poll_result(self) -> FloatArray | None:
        if not (self._future and self._future.done()):
            return None
        future = self._future
        self._future = None
        return future.result()
