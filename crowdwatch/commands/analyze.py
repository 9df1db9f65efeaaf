"""The analysis job: reads recordings, and writes alerts, tracks and a report."""

import heapq
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Literal

import psutil

from common.clustering.paper import Paper
from common.config.camera import CameraSettings
from common.config.site import Site, load_site
from common.runtime.errors import CrowdwatchError
from coordinator.ingest.order import get_timestamp_key
from coordinator.reports.analysis.results import Results
from coordinator.service.analysis import ReceivedBatch, RecordingAnalysis
from crowdwatch.cluster.ray_launcher import (
    create_private_home_directory,
    describe_actor_failure,
    run_ray_head,
    start_actor,
)
from crowdwatch.commands.progress import Progress
from edge.detection.neural.serving.direct import DetectFunction
from edge.runners.chunks import ProcessSemaphore
from edge.runners.recording import MAX_BUFFERED_BYTES, Recording

MAX_INPUT_COUNT = 128  # each input has its own process
MAX_TOTAL_BUFFERED_BYTES = 400 << 20  # of frames, for all recordings together
PROGRESS_INTERVAL_S = 0.5

PathLike = str | os.PathLike[str]


def analyze(
    inputs: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    method: Paper | None = None,
    fps: float | None = None,
    size: tuple[int, int] | None = None,
    config: PathLike | None = None,
    background: Literal["vibe", "mog2"] | None = None,
    detector: PathLike | None = None,
    video: bool = False,
    use_ray: bool | None = None,
    progress: Progress | None = None,
) -> Results:
    """Find the anomalies in recordings, and write the alerts, measures, people, clusters, tracks and report into `out`.

    Args:
        inputs: Videos, image directories, MOTChallenge text or `id,t,x,y` CSV. Each is a camera, named by its stem.
        out: The output directory, created if missing.
        method: None for the default method, or `Paper(...)` for the published one.
        fps: The frame rate of inputs that do not state one.
        size: The frame's width and height in pixels, for MOTChallenge text.
        config: A site file, whose cameras are matched to the inputs by name.
        background: The background model, for cameras that the site file gives none. ViBe by default.
        detector: A neural detector, overriding the site file's: a model hub's name, a directory or an ONNX file.
        video: Also write each video with its tracks and alerts drawn on, into `out/video/`.
        use_ray: Whether each camera runs as a Ray actor. By default only several inputs do. The results are the same.
        progress: Receives the job's progress callbacks.

    Returns:
        The alerts and a summary of each camera. An input that could not be read has its `error` set, and does not
        stop the others.

    Raises:
        CrowdwatchError: If the job cannot start, for example because two inputs have the same name.
    """
    site = _load_analysis_site(config, background, detector)
    recordings = create_recordings(inputs, site, fps=fps, frame_size=size)
    if not detector and not any(recording.uses_detector for recording in recordings):
        site = site.model_copy(update={"detector": None})
    if use_ray is None:
        use_ray = len(recordings) > 1
    if site.detector:
        from edge.detection.neural.models.loading import load_network

        if use_ray:
            load_network(site.detector)  # Only to fail early: the detector's actor loads it again.
        else:
            recordings = _attach_detector(recordings, load_network(site.detector).detect_people)
    output_directory = Path(out).absolute()
    _prepare_output_directory(output_directory, recordings)
    progress = progress or Progress()
    progress.started({recording.name: recording.estimate_frame_count() for recording in recordings})
    run_job = _run_on_ray if use_ray else _run_in_process
    results = run_job(recordings, site, method, output_directory, progress)
    if video:
        from crowdwatch.commands.annotate import write_annotated_video

        for recording, camera in zip(recordings, results.cameras, strict=True):
            if camera.frames:
                write_annotated_video(recording, camera, results.alerts, output_directory)
    return results


def create_recordings(
    inputs: PathLike | Iterable[PathLike], site: Site, *, fps: float | None, frame_size: tuple[int, int] | None
) -> list[Recording]:
    """Return a recording for each of `inputs`, with the settings of the camera of the same name in `site`.

    `fps` and `frame_size` (width and height in pixels) apply to inputs that do not state them.
    """
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(path) for path in inputs]
    if not 0 < len(paths) <= MAX_INPUT_COUNT:
        raise CrowdwatchError(f"A job takes 1 to {MAX_INPUT_COUNT} inputs, not {len(paths)}.")
    if fps is not None and not 0 < fps < math.inf:
        raise CrowdwatchError(f"The frame rate must be above 0, not {fps}.")
    max_buffered_bytes = min(MAX_BUFFERED_BYTES, MAX_TOTAL_BUFFERED_BYTES // len(paths))
    # Names that differ only in case would share a track file on a case-insensitive file system.
    recording_by_folded_name: dict[str, Recording] = {}
    for path in paths:
        stem = path.resolve().name if path.is_dir() else path.stem
        name = os.fsencode(stem).decode(errors="replace")
        if duplicate := recording_by_folded_name.get(name.casefold()):
            raise CrowdwatchError(f"{duplicate.path} and {path} would both be the camera {name!r}. Rename one of them.")
        recording_by_folded_name[name.casefold()] = Recording(
            path=path.absolute(),
            name=name,
            settings=site.get_camera_settings(name),
            fps=fps,
            size=frame_size,
            max_buffered_bytes=max_buffered_bytes,
        )
    return list(recording_by_folded_name.values())


def _load_analysis_site(
    site_file: PathLike | None, background: Literal["vibe", "mog2"] | None, detector: PathLike | None
) -> Site:
    """Load `site_file`, or the defaults, and apply the `background` and `detector` overrides."""
    site = load_site(Path(site_file)) if site_file else Site()
    site = site.with_detector(detector)
    if background:
        defaults = site.defaults.with_overrides(CameraSettings(background=background))
        site = site.model_copy(update={"defaults": defaults})
    return site


def _attach_detector(recordings: list[Recording], detect_people: DetectFunction) -> list[Recording]:
    return [
        replace(recording, detect_people=detect_people) if recording.uses_detector else recording
        for recording in recordings
    ]


def _prepare_output_directory(output_directory: Path, recordings: list[Recording]) -> None:
    """Create `output_directory`. Fail before the analysis if it is not writable, or an input would be overwritten."""
    csv_paths = [(output_directory / name).resolve() for name in ("people.csv", "measures.csv")]
    video_directory = (output_directory / "video").resolve()
    for recording in recordings:
        input_path = recording.path.resolve()
        if input_path.parent == video_directory or input_path in csv_paths:
            raise CrowdwatchError(f"{recording.path} lies where results are written. Choose another --out.")
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=output_directory).close()
    except OSError as error:
        raise CrowdwatchError(f"Cannot write results into {output_directory}: {error.strerror}.") from error


def _check_detector_alive(detector_refs: list[Any]) -> None:
    """Raise if the detector's task, in `detector_refs`, has failed: without it the results would differ."""
    import ray

    try:
        ready_refs, _ = ray.wait(detector_refs, timeout=0)
        ray.get(ready_refs)
    except ray.exceptions.RayActorError as error:
        raise CrowdwatchError(f"The detector died, so the job was stopped: {describe_actor_failure(error)}.") from error


def _run_in_process(
    recordings: list[Recording], site: Site, paper: Paper | None, output_directory: Path, progress: Progress
) -> Results:
    def iter_received_batches(recording: Recording) -> Iterator[ReceivedBatch]:
        for batch, frame in recording.iter_batches(paper):
            encode_snapshot = frame.to_jpeg if frame else lambda: None
            yield ReceivedBatch(batch, encode_snapshot)

    camera_names = [recording.name for recording in recordings]
    analysis = RecordingAnalysis(camera_names, site, paper, output_directory)
    feeds = map(iter_received_batches, recordings)
    batches = heapq.merge(*feeds, key=lambda received: get_timestamp_key(received.batch))
    results = analysis.process_batches(batches, lambda: progress.advanced(analysis.get_progress()))
    progress.finished(results)
    return results


def _run_on_ray(
    recordings: list[Recording], site: Site, paper: Paper | None, output_directory: Path, progress: Progress
) -> Results:
    from coordinator.service.analysis_actor import RecordingCoordinatorActor
    from edge.detection.neural.serving.shared import detect_people_remotely
    from edge.runners.actors import CameraActor, DetectorActor

    cpu_count = len(psutil.Process().cpu_affinity())
    with ExitStack() as stack:
        home_directory = stack.enter_context(create_private_home_directory())
        semaphore = ProcessSemaphore(home_directory / "semaphore")
        stack.enter_context(semaphore.create_slots(cpu_count))
        dashboard = stack.enter_context(run_ray_head(home_directory, include_dashboard=progress.wants_dashboard))
        import ray

        if progress.wants_dashboard:
            progress.dashboard(dashboard)
        camera_names = [recording.name for recording in recordings]
        coordinator = start_actor(
            RecordingCoordinatorActor, "coordinator", camera_names, site, paper, output_directory, max_concurrency=2
        )
        detector_refs = []
        if site.detector:
            detector = start_actor(DetectorActor, "detector")
            detector_address = f"ipc://{home_directory}/detector"
            detector_refs.append(detector.serve_requests.remote(site.detector, detector_address))
            recordings = _attach_detector(recordings, partial(detect_people_remotely, detector_address))
        cameras = [start_actor(CameraActor, f"camera:{recording.name}", recording) for recording in recordings]
        try:
            link = ray.get(coordinator.get_link.remote())
            results_ref = coordinator.run_analysis.remote()
            camera_refs = [camera.stream_batches.remote(paper, link, semaphore) for camera in cameras]
            pending_refs = [results_ref, *camera_refs]
            while pending_refs:
                ready_refs, pending_refs = ray.wait(pending_refs, timeout=PROGRESS_INTERVAL_S)
                ray.get(ready_refs)  # Raises the error of a failed task.
                _check_detector_alive(detector_refs)
                progress.advanced(ray.get(coordinator.get_progress.remote()))
            results: Results = ray.get(results_ref)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            raise CrowdwatchError(f"A Ray actor died: {describe_actor_failure(error)}.") from error
        progress.finished(results)
    return results
