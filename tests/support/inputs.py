"""Synthetic trajectory inputs, and a runner for the command line. A path is an array of (t, x, y) in s and m."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import crowdwatch

CROWDWATCH_EXECUTABLE = str(Path(sys.executable).with_name("crowdwatch"))
CORRIDOR_LENGTH_M = 20
WALKING_SPEED_MPS = 1.3


def run_crowdwatch(*arguments, **options):
    return subprocess.run(
        [CROWDWATCH_EXECUTABLE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def read_alerts(output_directory):
    return [json.loads(line) for line in (output_directory / "alerts.jsonl").read_text().splitlines()]


def interpolate_path(*waypoints, rate_hz=10):
    """Sample a path through the (t, x, y) `waypoints` at `rate_hz`."""
    t, x, y = np.array(waypoints, float).T
    times_s = np.arange(np.ceil(t[0] * rate_hz), np.floor(t[-1] * rate_hz) + 1) / rate_hz
    return np.column_stack([times_s, np.interp(times_s, t, x), np.interp(times_s, t, y)])


def make_walking_paths(count, *, interval_s=4.0, start_s=0.0, seed=0, one_way=False, rate_hz=10):
    """Return `count` paths along a corridor of 20 by 4 m at about 1.3 m/s, one every `interval_s` seconds."""
    rng = np.random.default_rng(seed)
    paths = []
    for index in range(count):
        entry_s = start_s + index * interval_s
        entry_y = rng.uniform(0.3, 3.7)
        speed_mps = rng.normal(WALKING_SPEED_MPS, 0.12)
        is_forward = one_way or rng.random() < 0.5
        entry_x, exit_x = (0, CORRIDOR_LENGTH_M) if is_forward else (CORRIDOR_LENGTH_M, 0)
        exit_y = np.clip(entry_y + rng.normal(0, 0.4), 0.2, 3.8)
        exit_s = entry_s + CORRIDOR_LENGTH_M / speed_mps
        paths.append(interpolate_path((entry_s, entry_x, entry_y), (exit_s, exit_x, exit_y), rate_hz=rate_hz))
    return paths


def make_standing_path(arrival_s, dwell_s, x=10.0, y=2.0, rate_hz=10):
    """Return a path that reaches (`x`, `y`) at `arrival_s`, dwells for `dwell_s` seconds, and continues."""
    entry_s = arrival_s - x / WALKING_SPEED_MPS
    departure_s = arrival_s + dwell_s
    exit_s = departure_s + (CORRIDOR_LENGTH_M - x) / WALKING_SPEED_MPS
    waypoints = (entry_s, 0, y), (arrival_s, x, y), (departure_s, x, y), (exit_s, CORRIDOR_LENGTH_M, y)
    return interpolate_path(*waypoints, rate_hz=rate_hz)


def write_paths_csv(path, paths):
    """Write `paths` to the file `path` with track ids from 1, and return `path`."""
    rows = (f"{track_id},{t:.3f},{x:.3f},{y:.3f}\n" for track_id, points in enumerate(paths, 1) for t, x, y in points)
    path.write_text("id,t,x,y\n" + "".join(rows))
    return path


def make_pacing_path(arrival_s, dwell_s, x=10.0, y=2.0, rate_hz=10):
    """Return a path that moves 4 m back and forth from (`x`, `y`) for `dwell_s` seconds."""
    turning_points = [(arrival_s + 5 * index, x + 4 * (index % 2), y) for index in range(int(dwell_s // 5) + 1)]
    entry_s = arrival_s - x / WALKING_SPEED_MPS
    exit_s = turning_points[-1][0] + 7
    return interpolate_path((entry_s, 0, y), *turning_points, (exit_s, CORRIDOR_LENGTH_M, y), rate_hz=rate_hz)


def make_crossing_path(start_s, speed_mps, y=2.0, reverse=False, rate_hz=10):
    """Return a straight path along the corridor at `speed_mps`, towards -x if `reverse`."""
    entry_x, exit_x = (CORRIDOR_LENGTH_M, 0) if reverse else (0, CORRIDOR_LENGTH_M)
    exit_s = start_s + CORRIDOR_LENGTH_M / speed_mps
    return interpolate_path((start_s, entry_x, y), (exit_s, exit_x, y), rate_hz=rate_hz)


def make_surge_paths(start_s, count=30, speed_mps=1.3, window_s=10, rate_hz=10):
    """Return `count` crossing paths that start within `window_s` seconds."""
    y_positions = np.random.default_rng(0).uniform(0, 4, count)
    return [
        make_crossing_path(start_s + window_s * index / count, speed_mps, y, rate_hz=rate_hz)
        for index, y in enumerate(y_positions)
    ]


def make_congestion_paths(start_s, dwell_s, rate_hz=10):
    """Return twelve paths, too few for a surge, that dwell on a 0.4 m grid around (10, 2)."""
    return [
        make_standing_path(start_s, dwell_s, 9.4 + 0.4 * column, 1.6 + 0.4 * row, rate_hz)
        for column, row in np.ndindex(4, 3)
    ]


def make_customer_paths(count, *, start_s=20.0, x=10.0, y=2.0, rate_hz=2):
    """Return `count` consecutive paths that each dwell for 40 s at (`x`, `y`)."""
    return [make_standing_path(start_s + 70 * index, 40, x, y, rate_hz) for index in range(count)]


def analyze_paths(directory, paths=None, site_toml="", **cameras):
    """Return the default method's alerts for one camera's `paths`, or for the paths of each of `cameras`."""
    (directory / "site.toml").write_text(site_toml)
    paths_by_camera = cameras or {"hall": paths}
    inputs = [
        write_paths_csv(directory / f"{name}.csv", camera_paths) for name, camera_paths in paths_by_camera.items()
    ]
    return crowdwatch.analyze(inputs, directory / "out", config=directory / "site.toml", use_ray=False).alerts


def get_alert_kinds(alerts, after_s=-np.inf):
    return [alert.kind for alert in alerts if alert.raised_s > after_s]
