"""Runs synthetic images through the camera pipeline without encoding them, and collects the results."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np

from common.config.camera import CameraSettings
from common.config.site import Site
from common.trajectories.trajectory import (
    FOOT_COLUMNS,
    HEIGHT_COLUMN,
    TIME_COLUMN,
    Trajectory,
    sort_by_track,
    split_by_track,
)
from coordinator.service.analysis import ReceivedBatch, RecordingAnalysis
from crowdwatch.synthetic import Corridor, SyntheticScene, create_person_from_waypoints, generate_crowd
from edge.batcher import Batcher
from edge.camera import CameraPipeline
from edge.records.frames import Frame

SMALL_CORRIDOR = Corridor(frame_size=(320, 180))  # the downscaled size of 640x360; people are about 40 pixels tall


@dataclass
class CameraOutput:
    """The observations of one camera, and the tracks and coordinator results derived from them."""

    observations: list

    @cached_property
    def tracks(self):
        points = sort_by_track(np.concatenate([observation.points for observation in self.observations]))
        return [Trajectory(track_points) for _, track_points in split_by_track(points)]

    @cached_property
    def results(self):
        batcher = Batcher("test", None)
        feed = (ReceivedBatch(batcher.build_batch(observation), lambda: None) for observation in self.observations)
        with TemporaryDirectory() as output_directory:
            return RecordingAnalysis(["test"], Site(), None, Path(output_directory)).process_batches(feed)

    @property
    def alert_kinds(self):
        return [alert.kind for alert in self.results.alerts]

    @property
    def notes(self):
        return " ".join(self.results.cameras[0].notes)

    @property
    def fault_times_s(self):
        """The times of the observations that reported each camera fault."""
        times_by_fault = {}
        for observation in self.observations:
            if observation.fault:
                times_by_fault.setdefault(observation.fault, []).append(observation.until_s)
        return times_by_fault

    def compute_median_speed_mps(self):
        """Return the median speed over every second of every track, with the final calibration."""
        calibration = self.observations[-1].calibration
        displacements_m = []
        for track in self.tracks:
            positions_m = calibration.project_points(track.resample_to_frames(1)[:-1, FOOT_COLUMNS])
            displacements_m.append(np.diff(positions_m, axis=0))
        dx, dy = np.concatenate(displacements_m).T
        return np.median(np.hypot(dx, dy))

    def find_track_ids_near(self, time_s, foot_px, radius_px):
        """Return the ids of the tracks within `radius_px` of `foot_px` at `time_s`."""
        track_ids = []
        for track in self.tracks:
            if track.start_s <= time_s <= track.end_s:
                dx, dy = track.interpolate_points(np.array([time_s]))[0, FOOT_COLUMNS] - foot_px
                if np.hypot(dx, dy) < radius_px:
                    track_ids.append(track.track_id)
        return track_ids

    def find_track_ids_on_person(self, scene, person, time_s):
        """Return the ids of the tracks within a third of the height of `person` from their foot point."""
        foot_px, head_px = scene.corridor.to_pixels(*person.interpolate_position(time_s), [0, person.height_m])
        height_px = foot_px[1] - head_px[1]
        return self.find_track_ids_near(time_s, foot_px, height_px / 3)

    def compute_track_coverage(self, scene, person, start_s, end_s):
        """Return the largest fraction of the time from `start_s` to `end_s` for which one track is on `person`."""
        times_s = np.linspace(start_s, end_s, 100)
        match_counts = Counter()
        for time_s in times_s:
            match_counts.update(self.find_track_ids_on_person(scene, person, time_s))
        return max(match_counts.values(), default=0) / len(times_s)

    def compute_recall(self, scene, start_s, end_s):
        """Return the fraction of the people well inside the frame that have a track, from `start_s` to `end_s`."""
        is_tracked = [
            bool(self.find_track_ids_on_person(scene, person, time_s))
            for time_s in np.arange(start_s, end_s, 0.5)
            for person in scene.people
            if abs(person.interpolate_position(time_s)[0]) < 5
        ]
        return sum(is_tracked) / len(is_tracked)

    def compute_false_track_duration_s(self, scene):
        """Return the total seconds for which tracks are more than their box height from every person in `scene`."""
        duration_s = 0
        for track in self.tracks:
            points = track.resample_to_frames(1)
            times_s = points[:, TIME_COLUMN]
            true_feet_px = np.array(
                [scene.corridor.to_pixels(*person.interpolate_position(times_s)) for person in scene.people]
            )
            distances_px = np.linalg.norm(true_feet_px - points[:, FOOT_COLUMNS], axis=-1).min(axis=0)
            duration_s += int((distances_px > points[:, HEIGHT_COLUMN]).sum())
        return duration_s


def convert_to_frames(images, fps, start_s=0.0):
    """Yield a YUV `Frame` for each of the BGR `images`, timestamped at `fps` from `start_s`."""
    cv2.setNumThreads(1)
    for index, image in enumerate(images):
        av_frame = av.VideoFrame.from_numpy_buffer(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), format="yuv420p")
        height, width = image.shape[:2]
        yield Frame(av_frame, index + 1, start_s + index / fps, False, (width, height))


def process_images(images, fps=10, *, start_s=0.0, **settings):
    """Run the BGR `images` through a camera pipeline with `settings`, and return its `CameraOutput`."""
    camera_settings = CameraSettings(**settings)
    pipeline = CameraPipeline(camera_settings)
    observations = []
    for frame in convert_to_frames(images, fps, start_s):
        if observation := pipeline.process_frame(frame.apply_settings(camera_settings)):
            observations.append(observation)
    observations.append(pipeline.finish_stream())
    return CameraOutput(observations)


def process_scene(scene, change=lambda time_s, image: image, **settings):
    """Render `scene`, transform each image with `change(time_s, image)`, and call `process_images`."""
    images = (change(index / scene.fps, image) for index, image in enumerate(scene.render_frames()))
    return process_images(images, scene.fps, **settings)


def make_concourse_scene(duration_s, *foreground_people, corridor=SMALL_CORRIDOR, per_minute=25, seed=0, **options):
    """Return a scene with `per_minute` background pedestrians. `foreground_people` come first in its `people`."""
    pedestrians = generate_crowd(np.random.default_rng(seed), -5, duration_s + 5, per_minute)
    return SyntheticScene("test", corridor, [*foreground_people, *pedestrians], duration_s, seed=seed, **options)


def make_dense_crowd(*, stop_s, x_m=(-4, 4), y_m=(0.5, 6), per_m2=2.5):
    """Return a grid of `per_m2` people per m² that moves towards +x and stops within `x_m` and `y_m` at `stop_s`."""
    rng = np.random.default_rng(0)
    spacing_m = per_m2**-0.5
    positions_m = np.stack(np.meshgrid(np.arange(*x_m, spacing_m), np.arange(*y_m, spacing_m)), -1).reshape(-1, 2)
    positions_m += rng.uniform(-0.2, 0.2, positions_m.shape)
    return [
        create_person_from_waypoints(rng, [(stop_s - 25, x - 30, y), (stop_s, x, y), (stop_s + 60, x, y)])
        for x, y in positions_m
    ]


def repeat_mirrored_sequence(images, count):
    """Yield `count` of `images`, alternately in reverse and in forward order."""
    return islice(cycle([*images[::-1], *images]), count)


def encode_and_decode_video(images, path, fps=10, **options):
    """Write the BGR `images` to `path` as H.264 with the encoder `options`, and return the decoded images."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", fps, {"preset": "veryfast", "threads": "1"} | options)
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())
    with av.open(path) as container:
        return [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]
