"""Compares the measures with PedPy and with ground-truth boxes and head counts."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import crowdwatch
from tests.support.evaluation.environment import DATA_DIRECTORY, TRACKS_DIRECTORY, VIDEO_DIRECTORY

# Per experiment: a zone polygon, and a line across the whole walkway, in metres.
JUELICH_EXPERIMENTS = {
    "corridor-jam": ([[0, -1], [1.8, -1], [1.8, 1], [0, 1]], [[-1, 0], [3, 0]]),
    "corridor-full-but-moving": ([[0, -1], [1.8, -1], [1.8, 1], [0, 1]], [[-1, 0], [3, 0]]),
    "corridor-two-way": ([[-1, 0], [1, 0], [1, 4], [-1, 4]], [[0, -1], [0, 5]]),
    "gate-crush": ([[-0.8, 0.3], [0.8, 0.3], [0.8, 1.9], [-0.8, 1.9]], [[-3, 0], [3, 0]]),
}
JAM_NAMES = "jam-twice", "full-but-moving"
VIDEO_NAMES = "pets-s2l1", "staged-busy", "pets-s2l2"
LINE_COLUMNS_PX = 256, 384, 512  # vertical lines at 1/3, 1/2 and 2/3 of the frame width


def compute_measure_rows(source, site_toml=""):
    """Analyse `source` with the settings `site_toml`, and return the rows of `measures.csv` by measurement site."""
    with TemporaryDirectory() as output_directory:
        site_file = Path(output_directory, "site.toml")
        site_file.write_text(site_toml)
        crowdwatch.analyze(source, output_directory, config=site_file)
        return read_measure_rows(output_directory)


def read_measure_rows(output_directory):
    """Return the rows of `measures.csv` in `output_directory`, grouped by the `place` column."""
    rows_by_site = {}
    with Path(output_directory, "measures.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            rows_by_site.setdefault(row["place"], []).append(row)
    return rows_by_site


def count_crossings(rows):
    """Return the final crossing count, in both directions, of one line's `rows`."""
    last_row = next(row for row in reversed(rows) if row["crossed_in"])
    return int(last_row["crossed_in"]) + int(last_row["crossed_out"])


def compare_with_pedpy(name):
    """Return the relative mean absolute density error, our crossing count and PedPy's, for the experiment `name`."""
    import pandas as pd
    import pedpy

    zone, line = JUELICH_EXPERIMENTS[name]
    source = TRACKS_DIRECTORY / f"{name}.csv"
    rows_by_site = compute_measure_rows(source, f"[defaults]\nzones.z.polygon = {zone}\nlines.l.ends = {line}")

    table = pd.read_csv(source)
    rate_hz = round(1 / np.median(np.diff(np.unique(table.t))))
    frame_numbers = (table.t * rate_hz).round().astype(int)
    trajectories = pedpy.TrajectoryData(table.assign(frame=frame_numbers), frame_rate=rate_hz)
    density_table = pedpy.compute_classic_density(traj_data=trajectories, measurement_area=pedpy.MeasurementArea(zone))
    _, expected_crossings = pedpy.compute_n_t(traj_data=trajectories, measurement_line=pedpy.MeasurementLine(line))

    expected_densities = dict(zip(density_table.frame, density_table.density, strict=True))
    actual_densities = {int(row["t_s"]) * rate_hz: float(row["density_per_m2"]) for row in rows_by_site["z"]}
    common_frames = [frame_number for frame_number in actual_densities if frame_number in expected_densities]
    actual = np.array([actual_densities[frame_number] for frame_number in common_frames])
    expected = np.array([expected_densities[frame_number] for frame_number in common_frames])
    relative_error = np.abs(expected - actual).mean() / expected.mean()
    return relative_error, count_crossings(rows_by_site["l"]), len(expected_crossings)


def compare_with_ground_truth(name):
    """Return our crossing counts and those of the ground-truth foot points, per line, for the video `name`."""
    line_settings = "".join(f"lines.{x}.ends = [[{x}, 0], [{x}, 576]]\n" for x in LINE_COLUMNS_PX)
    rows_by_site = compute_measure_rows(VIDEO_DIRECTORY / f"{name}.mp4", f"[defaults]\n{line_settings}")
    actual_counts = [count_crossings(rows_by_site[str(x)]) for x in LINE_COLUMNS_PX]

    boxes = np.loadtxt(VIDEO_DIRECTORY / f"{name}.gt.txt", delimiter=",")
    track_order = np.lexsort((boxes[:, 0], boxes[:, 1]))
    _, track_ids, left_px, _, width_px = boxes[track_order, :5].T
    foot_x = left_px + width_px / 2
    is_same_track = np.diff(track_ids) == 0
    expected_counts = []
    for x in LINE_COLUMNS_PX:
        has_changed_side = np.diff(foot_x > x)
        expected_counts.append(int((has_changed_side & is_same_track).sum()))
    return actual_counts, expected_counts


def compute_head_count_error(output_directory=None):
    """Return the mean absolute head count error on `mall`. `output_directory` holds its results, if they exist."""
    dataset_directory = DATA_DIRECTORY / "cameras"
    times_s, expected_counts = np.loadtxt(dataset_directory / "mall.people.csv", delimiter=",", skiprows=1).T
    if output_directory:
        rows_by_site = read_measure_rows(output_directory)
    else:
        rows_by_site = compute_measure_rows(dataset_directory / "mall.mp4")
    errors = []
    for row in rows_by_site[""]:
        if row["people"]:
            expected_count = np.interp(int(row["t_s"]), times_s, expected_counts)
            errors.append(abs(float(row["people"]) - expected_count))
    return np.mean(errors)


def analyze_jam(name):
    """Analyse the jam `name` with its site file. Return its alerts and its zone's mean relative density error."""
    source = DATA_DIRECTORY / "jams" / f"{name}.mp4"
    with TemporaryDirectory() as output_directory:
        results = crowdwatch.analyze(source, output_directory, config=source.with_suffix(".site.toml"))
        densities = {row.t_s: row.density_per_m2 or 0 for row in results.measures if row.place == "corridor"}
    times_s, _, true_densities = np.loadtxt(source.with_suffix(".people.csv"), delimiter=",", skiprows=1).T
    is_dense = true_densities >= 1
    estimated_densities = np.array([densities[time_s] for time_s in times_s[is_dense]])
    return results.alerts, np.abs(estimated_densities / true_densities[is_dense] - 1).mean()
