"""Checks the cameras and notification channels of a site concurrently, and reports the problems of each."""

from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np

from common.config.camera import CameraSettings
from common.config.site import PLAN_MEDIA_TYPES, Mqtt, Site, Webhook
from common.protocol.messages import MIN_TRACKING_FPS
from common.runtime.errors import CrowdwatchError, find_closest_match
from common.runtime.names import to_file_name
from coordinator.notifications.notifier import create_sender, describe_delivery_error
from crowdwatch.commands.survey import ViewAnalyser, ViewStatistics
from edge.detection.neural.interface import InferenceClient
from edge.detection.neural.models.loading import load_network
from edge.detection.neural.serving.direct import BlockingInferenceClient, DetectFunction
from edge.detection.neural.serving.threaded import ThreadedInferenceClient
from edge.records.frames import Frame, encode_jpeg
from edge.runners.recording import Recording
from edge.runners.warmup import warm_up_kernels
from edge.sources.stream import is_file_source, read_stream

KEY_FRAME_TIMEOUT_S = 12.0  # for a stream with corrupt frames to deliver a key frame
MAX_CONCURRENT_CHECKS = 64
MAX_CONCURRENT_CHECKS_WITH_DETECTOR = 4  # with more cameras, each would get too few inferences to evaluate the detector
MIN_CONTRAST = 4.0  # standard deviation in grey levels; below it, the lens is covered or the scene is dark
CONTRAST_SAMPLE_SIZE_PX = (96, 72)
MAX_COORDINATE_RATIO = 1.1  # of the frame's size; a polygon may extend slightly beyond the frame
SVG_ROOT_TAG = "{http://www.w3.org/2000/svg}svg"


@dataclass
class CameraCheckResult:
    """The result of checking one camera. Any entry in `problems` fails the check."""

    camera_name: str
    problems: list[str] = field(default_factory=list)
    frame_size: tuple[int, int] | None = None
    fps: float | None = None
    scale_description: str = ""
    view_statistics: ViewStatistics | None = None
    recommendations: list[str] = field(default_factory=list)
    """Changes that would improve a usable view."""
    detector_assessment: str | None = None
    """Whether a detector would help, and whether the site's is reliable in this view."""
    benefits_from_detector: bool = False
    snapshot_path: Path | None = None


@dataclass
class ChannelCheckResult:
    """The result of connecting to one notification channel. `message` describes the success or the error."""

    channel_name: str
    is_reachable: bool
    message: str


def check_channels(site: Site) -> list[ChannelCheckResult]:
    """Connect to the MQTT broker and each webhook of `site`. No event is sent."""
    with ThreadPoolExecutor(MAX_CONCURRENT_CHECKS) as pool:
        return list(pool.map(lambda item: _check_channel(*item), site.get_channels().items()))


def _check_channel(channel: str, settings: Mqtt | Webhook) -> ChannelCheckResult:
    try:
        return ChannelCheckResult(channel, True, create_sender(channel, settings).probe_connection())
    except Exception as error:
        return ChannelCheckResult(channel, False, describe_delivery_error(error))


def check_site_plan(path: Path) -> str | None:
    """Return the problem with the site plan image at `path`, or None if it is valid."""
    suffix = path.suffix.lower()
    if suffix not in PLAN_MEDIA_TYPES:
        return f"{path} must be a PNG, JPEG, WebP or SVG image, with a matching file extension"
    try:
        content = path.read_bytes()
        if suffix == ".svg":
            is_readable = ElementTree.fromstring(content).tag == SVG_ROOT_TAG
        else:
            is_readable = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_8) is not None
    except OSError as error:
        return f"{path}: {error.strerror}"
    except ElementTree.ParseError, LookupError, ValueError, cv2.error:
        is_readable = False
    return None if is_readable else f"{path} cannot be read as an image; export it again"


def check_cameras(site: Site, camera_names: list[str], max_duration_s: float) -> list[CameraCheckResult]:
    """Check each of `camera_names` in `site` once, on up to `max_duration_s` seconds of its video."""
    for name in camera_names:
        if name not in site.cameras:
            hint = f" Did you mean {find_closest_match(name, site.cameras)!r}?" if site.cameras else ""
            raise CrowdwatchError(f"There is no camera {name!r}.{hint}")
    detect_people = None
    if site.detector and any(map(site.get_detector_name, camera_names)):
        detect_people = load_network(site.detector).detect_people
    warm_up_kernels()
    thread_count = MAX_CONCURRENT_CHECKS_WITH_DETECTOR if detect_people else MAX_CONCURRENT_CHECKS
    with ThreadPoolExecutor(thread_count) as inference_pool, ThreadPoolExecutor(thread_count) as camera_pool:
        results = camera_pool.map(
            lambda name: _check_camera(site, name, max_duration_s, detect_people, inference_pool),
            dict.fromkeys(camera_names),
        )
        return list(results)


def _create_inference_client(detect_people: DetectFunction, source_url: str, executor: Executor) -> InferenceClient:
    """Return a blocking client for a file. A live stream cannot wait, so its inference runs in `executor`."""
    if is_file_source(source_url):
        return BlockingInferenceClient(detect_people)
    return ThreadedInferenceClient(detect_people, executor)


def _check_camera(
    site: Site, name: str, max_duration_s: float, detect_people: DetectFunction | None, inference_pool: Executor
) -> CameraCheckResult:
    settings = site.get_camera_settings(name)
    result = CameraCheckResult(name, scale_description=_describe_scale(settings))
    try:
        source_url = site.resolve_source_url(name)
        inference_client = None
        if detect_people and settings.use_detector:
            inference_client = _create_inference_client(detect_people, source_url, inference_pool)
        analyser = ViewAnalyser(settings, inference_client)
        last_frame = _sample_source(source_url, settings, analyser, max_duration_s)
    except CrowdwatchError as error:
        problem = str(error)
        if settings.node:
            problem += f" (tried from here, not from its node {settings.node})"
        result.problems.append(problem)
        return result
    result.frame_size = last_frame.size
    result.fps = (last_frame.frame_number - 1) / last_frame.time_s if last_frame.time_s else 0.0
    result.problems += _find_stream_problems(last_frame, result.fps)
    result.problems += analyser.problems
    result.problems += _find_polygon_problems(settings, last_frame.size)
    result.view_statistics = analyser.compute_statistics()
    result.recommendations = analyser.build_recommendations()
    result.detector_assessment = analyser.format_detector_assessment()
    result.benefits_from_detector = bool(analyser.describe_detector_benefit())
    if site.pictures:
        overlay = analyser.draw_overlay(last_frame.to_bgr_image())
        result.snapshot_path = _write_snapshot(site.data_dir, name, encode_jpeg(overlay))
    return result


def _describe_scale(settings: CameraSettings) -> str:
    if settings.floor_points:
        return f"measured, from {len(settings.floor_points)} floor points"
    return "will be learned from people's height"


def _find_stream_problems(frame: Frame, fps: float) -> list[str]:
    problems = []
    if frame.is_corrupt:
        problems.append("its pictures arrive damaged; check the network, or lower the bit rate")
    if fps < MIN_TRACKING_FPS:
        problems.append(f"people cannot be followed at {fps:.1f} frames a second, nor a stampede judged; set it to 10")
    luma = frame.to_yuv_planes(CONTRAST_SAMPLE_SIZE_PX)[0]
    if luma.std() < MIN_CONTRAST:
        problems.append("the image is almost blank: the lens is covered, or it is dark")
    return problems


def _find_polygon_problems(settings: CameraSettings, frame_size: tuple[int, int]) -> list[str]:
    """Report the zones, masks and `floor_points` in `settings` that lie outside `frame_size` (pixels)."""
    points_by_key = {f"zones.{name}": zone.polygon for name, zone in settings.zones.items()}
    points_by_key |= {f"masks.{index}": polygon for index, polygon in enumerate(settings.masks)}
    points_by_key |= {"floor_points": [point.pixel for point in settings.floor_points]}
    max_x = MAX_COORDINATE_RATIO * frame_size[0]
    max_y = MAX_COORDINATE_RATIO * frame_size[1]
    return [
        f"{key} reaches outside the frame; was it drawn on a larger stream?"
        for key, points in points_by_key.items()
        if any(x > max_x or y > max_y for x, y in points)
    ]


def _write_snapshot(data_dir: Path, camera_name: str, jpeg: bytes) -> Path:
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = data_dir / "check" / f"{to_file_name(camera_name)}.jpg"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(jpeg)
    return path


def _sample_source(source_url: str, settings: CameraSettings, analyser: ViewAnalyser, max_duration_s: float) -> Frame:
    """Pass up to `max_duration_s` seconds of video to `analyser`, and return the last frame. Files are not paced."""
    if is_file_source(source_url):
        frames = Recording(path=Path(source_url), name="", settings=settings).iter_frames()
    else:
        frames = read_stream(source_url, settings)
    frame = None
    with closing(frames):
        for frame in frames:
            analyser.process_frame(frame)
            end_s = max(max_duration_s, KEY_FRAME_TIMEOUT_S) if frame.is_corrupt else max_duration_s
            if frame.time_s >= end_s or analyser.has_enough_samples:
                break
    if not frame:
        raise CrowdwatchError("it sends no video")
    return frame
