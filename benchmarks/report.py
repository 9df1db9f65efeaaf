"""The CPU time of `crowdwatch report` for one day of 80 cameras, each with two zones and a line."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import CROWDWATCH_EXECUTABLE, measure_cpu_time_s, measure_directory_bytes
from coordinator.records.alerts import LiveAlert
from coordinator.records.export import format_iso_time
from coordinator.records.measure import Measure, get_service_level
from coordinator.storage import actions, alerts, cameras, measures
from coordinator.storage.store import Store
from tests.support.simulation import START_TIME_S, VIEW

CAMERA_NAMES = [f"gate-{index:02}" for index in range(80)]
ALERT_COUNT = 2000
OUTAGE_COUNT = 400
START_S = int(START_TIME_S)
END_S = START_S + 86_400
PHASE_BY_START_HOUR = {0: "usual", 10: "arrival", 12: "play", 13: "half-time", 14: "exit", 16: "usual"}
MEASUREMENT_SITES = "", "kiosk", "stairs", "door"  # "" is the whole view
CAMERA_TOML = """source = "gate.mp4"
zones.kiosk = { polygon = [[40, 40], [240, 40], [240, 200], [40, 200]], capacity = 40 }
zones.stairs = { polygon = [[400, 150], [600, 150], [600, 330], [400, 330]] }
lines.door = { ends = [[320, 20], [320, 340]] }
"""


def get_phase(time_s):
    """Return the phase at the Unix time `time_s`."""
    start_hour = max(hour for hour in PHASE_BY_START_HOUR if START_S + 3600 * hour <= time_s)
    return PHASE_BY_START_HOUR[start_hour]


def build_minute(camera, site_name, time_s, phase, person_count):
    """Return the minute from `time_s` at `site_name` of `camera`: one second with `person_count`, repeated 60 times."""
    minute = measures.MinuteAccumulator(phase)
    if site_name == "door":
        measure = Measure(
            camera, site_name, time_s, crossed_in=person_count, crossed_out=2, flow_per_m_min=person_count
        )
        minute.add_measure(measure)
    else:
        density_per_m2 = person_count / 20
        level = get_service_level(density_per_m2)
        minute.add_measure(Measure(camera, site_name, time_s, person_count, density_per_m2, 1.2, level))
        minute.person_s = 60 * person_count
        minute.density_sum = 60 * density_per_m2
    minute.observed_s = 60
    minute.level_durations_s = [60 * duration_s for duration_s in minute.level_durations_s]
    return minute


def fill_measures(store, rng):
    """Write a full day of measures per camera to `store`, with counts from `rng` that peak at hour 13."""
    for time_s in range(START_S, END_S, 60):
        phase = get_phase(time_s)
        hour = (time_s - START_S) / 3600
        mean_person_count = 3 + 40 * np.exp(-((hour - 13) ** 2) / 4)
        counts_by_camera = rng.poisson(mean_person_count, (len(CAMERA_NAMES), len(MEASUREMENT_SITES))).tolist()
        for camera, person_counts in zip(CAMERA_NAMES, counts_by_camera, strict=True):
            for site_name, person_count in zip(MEASUREMENT_SITES, person_counts, strict=True):
                minute = build_minute(camera, site_name, time_s, phase, person_count)
                measures.upsert_minute(store, (time_s, camera, site_name), minute)
            if time_s % measures.HEATMAP_INTERVAL_S == 0:
                cell_person_s = rng.exponential(8 * mean_person_count, measures.GRID_CELL_COUNT)
                heatmap = measures.HeatmapAccumulator(measures.HEATMAP_INTERVAL_S, cell_person_s)
                measures.upsert_heatmap(store, (time_s, camera, phase), VIEW.size, heatmap)
        total_counts = rng.poisson(mean_person_count * len(CAMERA_NAMES), 60).tolist()
        for offset_s, total_count in enumerate(total_counts):
            measures.upsert_site_person_count(store, time_s + offset_s, total_count, len(CAMERA_NAMES))
        if time_s % 3600 == 0:
            assert store.commit()


def fill_records(store, rng):
    """Write alerts, outages and cameras to `store`. `rng` samples the acknowledgement delays."""
    for index, raised_s in enumerate(np.linspace(START_S, END_S - 100, ALERT_COUNT).tolist()):
        camera = CAMERA_NAMES[index % len(CAMERA_NAMES)]
        alert = LiveAlert(
            id=str(index),
            camera=camera,
            kind="standing",
            start_s=raised_s - 30,
            raised_s=raised_s,
            end_s=raised_s + 40,
            score=1,
            severity="high" if index % 10 == 0 else "low",
            reason="Somebody has stood for 30 s.",
            path=[(1.5, 2.5)] * 120,
            phase=get_phase(raised_s),
        )
        alerts.save_alert(store, alert, is_active=False)
        actions.save_action(store, raised_s + rng.exponential(20), "operator", "acknowledge", alert.id, "")
        if index < OUTAGE_COUNT:
            cameras.save_outage(store, camera, raised_s, raised_s + 20, "offline")
    for camera in CAMERA_NAMES:
        cameras.save_camera(store, camera, cameras.StoredCamera(accounted_until_s=END_S))


def create_store(data_directory):
    """Create and populate a store in `data_directory`."""
    rng = np.random.default_rng(0)
    store = Store(data_directory)
    measures.register_sql_functions(store.database)
    fill_measures(store, rng)
    fill_records(store, rng)
    assert store.commit()
    store.database.close()


def main(output_directory=None):
    """Print the report's CPU time and size. The report is kept in `output_directory` if it is given."""
    with TemporaryDirectory() as temporary_directory:
        site_directory = Path(temporary_directory)
        site_file = site_directory / "site.toml"
        site_file.write_text("".join(f"[cameras.{camera}]\n{CAMERA_TOML}" for camera in CAMERA_NAMES))
        create_store(site_directory / "data")
        output_directory = Path(output_directory or site_directory / "out")
        period_options = "--since", format_iso_time(START_S), "--until", format_iso_time(END_S)
        command = CROWDWATCH_EXECUTABLE, "report", site_file, *period_options, "--out", output_directory
        cpu_time_s = measure_cpu_time_s(*command)
        store_bytes = measure_directory_bytes(site_directory / "data")
        page_bytes = (output_directory / "match-report.html").stat().st_size
        print(f"A day of {len(CAMERA_NAMES)} cameras: {cpu_time_s:.1f} CPU seconds")
        print(f"The store has {store_bytes / 1e6:.0f} MB, and the page {page_bytes / 1e6:.1f} MB")
