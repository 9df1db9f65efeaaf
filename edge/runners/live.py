"""The loop of a live camera: connects, skips frames to bound the delay, and reports when the camera is offline."""

import logging
import time
from dataclasses import replace

from common.config.camera import CameraSettings
from common.protocol.messages import MAX_ERROR_MESSAGE_LENGTH, CameraTelemetry, ViewMetadata
from common.runtime.errors import CrowdwatchError
from common.runtime.process import trim_heap
from edge.batcher import Batcher
from edge.camera import MAX_CORRUPTION_S, CameraPipeline
from edge.detection.neural.serving.client import SocketInferenceClient
from edge.records.frames import Frame
from edge.records.observation import BATCH_INTERVAL_S, Observation
from edge.runners.scene_file import SceneCheckpoint
from edge.sources.arrivals import MAX_FRAME_DELAY_S, TimestampAligner
from edge.sources.stream import is_file_source, read_stream
from edge.uplink.sender import BatchSender

RECONNECT_LAG_THRESHOLD_S = 6.0  # Seconds of lag at which only a reconnection clears the backlog.
OFFLINE_TIMEOUT_S = 5.0  # Seconds without a usable frame, so that a fast reconnection raises no alert.
MIN_RETRY_DELAY_S = 1.0  # Seconds before the first reconnection attempt. The delay doubles after each failure.
MAX_RETRY_DELAY_S = 15.0  # Upper bound of that delay, in seconds.
CLOCK_STEP_THRESHOLD_S = 5.0  # A change of the clock offset (seconds) that means the coordinator's clock was set.
MAX_CLOCK_RESYNC_DELAY_S = 300.0  # Seconds for which active tracks can postpone adopting the new offset.

log = logging.getLogger("crowdwatch")


class LiveCameraRunner:
    """Reads one live source, and submits its batches."""

    def __init__(
        self,
        name: str,
        sender: BatchSender,
        checkpoint: SceneCheckpoint,
        inference_client: SocketInferenceClient | None = None,
    ) -> None:
        """Block until `sender` has the assignment of the camera `name`.

        `checkpoint` persists the view model across restarts. `inference_client` adds the neural detector.
        """
        assignment = sender.wait_for_assignment()
        self._name = name
        self._sender = sender
        self._checkpoint = checkpoint
        self._inference_client = inference_client
        self._settings = CameraSettings.model_validate_json(assignment.settings_json)
        self._address = assignment.source.decode()
        self._reference_size = assignment.size
        self._error_message: str | None = None
        self._skipped_frame_count = 0
        self._has_processed_frame = False
        self._start_epoch()

    def _start_epoch(self) -> None:
        """Start a new epoch. Within one, time is monotonic regardless of changes to any wall clock."""
        self._clock_offset_s = self._sender.clock_offset_s
        view_model, is_recent = self._checkpoint.load_state(self._get_time_s())
        self._camera = CameraPipeline(
            self._settings, view_model, is_state_recent=is_recent, inference_client=self._inference_client
        )
        self._batcher = Batcher(self._name, None, epoch=self._sender.start_epoch())
        start_s = self._get_time_s()
        self._last_usable_frame_s = start_s
        self._last_report_s = start_s
        self._last_synchronised_s = start_s
        self._processed_until_s = 0.0
        self._frames_since_report = 0
        self._has_tracks = False

    def _get_time_s(self) -> float:
        return time.monotonic() + self._clock_offset_s

    def run(self) -> None:
        """Read the source, and reconnect with exponential backoff after each failure. Never returns."""
        retry_delay_s = MIN_RETRY_DELAY_S
        while True:
            connect_time_s = time.monotonic()
            try:
                self._read_connection()
            except CrowdwatchError as error:
                if str(error) != self._error_message:
                    log.warning("No frames: %s. Retrying; only a different error will be logged", error)
                self._error_message = str(error)
                if time.monotonic() - connect_time_s > 2 * MAX_RETRY_DELAY_S:  # The connection was stable.
                    retry_delay_s = MIN_RETRY_DELAY_S
                self._wait_and_report_offline(retry_delay_s)
                retry_delay_s = min(2 * retry_delay_s, MAX_RETRY_DELAY_S)

    def _read_connection(self) -> None:
        """Process the frames of one connection. Return to request an immediate reconnection."""
        aligner = TimestampAligner()
        for received_frame in read_stream(self._address, self._settings):
            time_s = self._get_time_s()
            frame = aligner.align_frame(received_frame, time_s)
            self._frames_since_report += 1
            delay_s = time_s - frame.time_s
            if delay_s + aligner.clock_slip_s > RECONNECT_LAG_THRESHOLD_S and not is_file_source(self._address):
                self._skipped_frame_count += round(delay_s * self._sender.telemetry.fps)
                return
            if delay_s > MAX_FRAME_DELAY_S or frame.time_s <= self._processed_until_s:
                self._skipped_frame_count += 1
            else:
                self._process_frame(frame, delay_s)
            if time_s - max(self._last_usable_frame_s, self._last_report_s) > OFFLINE_TIMEOUT_S:
                self._report_offline("its pictures come too late to be analysed")
            if self._should_resync_clock(time_s):
                self._submit_observation(self._camera.finish_stream(), None)
                self._start_epoch()
                aligner = TimestampAligner()
        while not self._settings.loop:
            self._error_message = "the file has ended"
            self._wait_and_report_offline(MAX_RETRY_DELAY_S)

    def _process_frame(self, frame: Frame, delay_s: float) -> None:
        # The reference size is reset for a new camera, and when the `rotation` setting has changed the orientation.
        if not self._reference_size or (
            not self._has_processed_frame and _is_landscape(self._reference_size) != _is_landscape(frame.size)
        ):
            self._reference_size = frame.size
        self._has_processed_frame = True
        self._processed_until_s = frame.time_s
        if not frame.is_corrupt:
            if self._error_message is not None or frame.frame_number == 1:
                log.info("Watching, at %d x %d", *frame.size)
            self._last_usable_frame_s = frame.time_s
            self._error_message = None
        observation = self._camera.process_frame(frame.with_reference_size(self._reference_size))
        if not observation:
            return
        if frame.time_s - self._last_usable_frame_s > MAX_CORRUPTION_S:
            observation = replace(observation, fault="offline", fault_cause=None, error="its pictures arrive damaged")
        self._submit_observation(observation, frame, delay_s)
        self._save_checkpoint_if_due(observation)

    def _save_checkpoint_if_due(self, observation: Observation) -> None:
        pipeline = self._camera.vision_pipeline
        if (
            pipeline
            and pipeline.calibration
            and not observation.fault
            and self._checkpoint.is_save_due(observation.until_s)
        ):
            self._checkpoint.save_state(observation.until_s, pipeline.view_model)
            trim_heap()

    def _wait_and_report_offline(self, duration_s: float) -> None:
        for _ in range(round(duration_s / BATCH_INTERVAL_S)):
            if self._get_time_s() - self._last_usable_frame_s > OFFLINE_TIMEOUT_S:
                self._report_offline(self._error_message)
            time.sleep(BATCH_INTERVAL_S)

    def _report_offline(self, error_message: str | None) -> None:
        self._processed_until_s = max(self._get_time_s(), self._processed_until_s)
        observation = replace(
            self._camera.advance_time(self._processed_until_s),
            until_s=self._processed_until_s,
            view=ViewMetadata(self._reference_size, 1, has_frames=True),
            fault="offline",
            fault_cause=None,
            error=error_message,
        )
        self._submit_observation(observation, None)

    def _should_resync_clock(self, time_s: float) -> bool:
        """Return whether to adopt a step of the coordinator's clock at `time_s` (seconds).

        That ends all tracks and truncates their durations, so it is postponed while any track is active.
        """
        if abs(self._sender.clock_offset_s - self._clock_offset_s) < CLOCK_STEP_THRESHOLD_S:
            self._last_synchronised_s = time_s
            return False
        return not self._has_tracks or time_s - self._last_synchronised_s > MAX_CLOCK_RESYNC_DELAY_S

    def _submit_observation(self, observation: Observation, frame: Frame | None, delay_s: float = 0.0) -> None:
        """Update the telemetry, and submit `observation` as a batch with `frame` as its snapshot."""
        time_s = self._get_time_s()
        elapsed_s = max(time_s - self._last_report_s, BATCH_INTERVAL_S / 2)
        fps = (
            0.7 * self._sender.telemetry.fps + 0.3 * self._frames_since_report / elapsed_s
        )  # Exponential moving average.
        detector_error = self._inference_client.check_health() if self._inference_client else None
        if detector_error:
            detector_error = detector_error[:MAX_ERROR_MESSAGE_LENGTH]
        self._sender.telemetry = CameraTelemetry(
            fps=round(fps, 1) if frame else 0.0,
            skipped_frame_count=self._skipped_frame_count,
            delay_s=round(max(delay_s, 0), 3),
            inference_count=self._inference_client.inference_count if self._inference_client else None,
            detector_error=detector_error,
        )
        self._frames_since_report = 0
        self._last_report_s = time_s
        self._has_tracks = len(observation.points) > 0
        batch = self._batcher.build_batch(replace(observation, frame_times_s=[]))
        self._sender.submit_batch(batch, frame)


def _is_landscape(size: tuple[int, int]) -> bool:
    return size[0] > size[1]
