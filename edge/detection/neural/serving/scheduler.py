"""Decides when a live detector may run its next inference, and for which camera. Time is passed as an argument."""

from dataclasses import dataclass

BUDGET_UTILIZATION = 0.95  # inferences are indivisible; the margin keeps every one-minute window within the budget
MAX_CREDIT_WINDOW_S = 1.0  # of unused budget may be spent later, so that none is lost while waiting for a frame
MIN_PRIORITY = 0.02  # prevents starvation
SLOT_REQUEST_TIMEOUT_S = 1.5  # a request that has not been repeated for this long expires
CAMERA_EXPIRY_S = 300.0  # without a request, after which a camera's state is dropped


class CpuBudget:
    """A token bucket that limits CPU use to `cores`, starting from `time_s` and `cpu_time_s` (seconds)."""

    def __init__(self, cores: float, time_s: float, cpu_time_s: float) -> None:
        self._rate = BUDGET_UTILIZATION * cores
        self._last_time_s = time_s
        self._last_cpu_time_s = cpu_time_s
        self._credit_s = 0.0

    def compute_delay_s(self, time_s: float, cpu_time_s: float) -> float:
        """Return the seconds until an inference may start, at `time_s` with `cpu_time_s` of CPU time used in total."""
        earned_s = self._rate * (time_s - self._last_time_s)
        spent_s = cpu_time_s - self._last_cpu_time_s
        self._credit_s = min(self._credit_s + earned_s - spent_s, self._rate * MAX_CREDIT_WINDOW_S)
        self._last_time_s = time_s
        self._last_cpu_time_s = cpu_time_s
        return max(-self._credit_s / self._rate, 0.0)


@dataclass
class _CameraState:
    last_slot_s: float
    last_request_s: float = 0.0
    priority: float = 0.0
    """0 if the camera has made no request since its last slot."""


class InferenceScheduler:
    """Grants each slot to the camera with the greatest product of priority and time since its last slot.

    Cameras that keep requesting therefore get inferences in proportion to their priority. `time_s` is the start time.
    """

    def __init__(self, time_s: float) -> None:
        self._start_s = time_s
        self._cameras: dict[bytes, _CameraState] = {}

    def request_slot(self, camera_id: bytes, priority: float, time_s: float) -> None:
        """Record that `camera_id` requested a slot with `priority` (0 to 1) at `time_s` (seconds)."""
        camera = self._cameras.setdefault(camera_id, _CameraState(max(self._start_s, time_s - CAMERA_EXPIRY_S)))
        camera.last_request_s = time_s
        camera.priority = max(MIN_PRIORITY, priority)

    def cancel_request(self, camera_id: bytes) -> None:
        """Drop the pending request of `camera_id`, once an inference has served it."""
        if camera_id in self._cameras:
            self._cameras[camera_id].priority = 0.0

    def select_next_camera(self, time_s: float) -> bytes | None:
        """Grant a slot at `time_s` (seconds), and return the camera's id, or None if no request is pending."""
        self._cameras = {
            camera_id: camera
            for camera_id, camera in self._cameras.items()
            if time_s - camera.last_request_s < CAMERA_EXPIRY_S
        }
        scores = {
            camera_id: camera.priority * (time_s - camera.last_slot_s)
            for camera_id, camera in self._cameras.items()
            if camera.priority and time_s - camera.last_request_s < SLOT_REQUEST_TIMEOUT_S
        }
        if not scores:
            return None
        selected_id = max(scores, key=scores.__getitem__)
        self._cameras[selected_id].last_slot_s = time_s
        self.cancel_request(selected_id)
        return selected_id
