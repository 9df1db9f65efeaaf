"""A week of match days in simulated time, to check that memory and the store's size are bounded."""

from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.harness import measure_directory_bytes
from tests.support.inputs import make_standing_path, make_walking_paths
from tests.support.simulation import START_TIME_S, SiteSimulation, generate_observations

DAY_COUNT = 7
BUSY_HOURS_PER_DAY = 5  # in the other hours the camera reports an empty corridor


def generate_paths(hour):
    """Return the paths of `hour`, counted from the start of the simulation."""
    if hour % 24 >= BUSY_HOURS_PER_DAY:
        return []
    walking_paths = make_walking_paths(2800, interval_s=1.25, seed=hour, rate_hz=2)
    return [*walking_paths, make_standing_path(600, 60, x=2 + hour % 17)]


def print_resource_usage(simulation, day_number):
    """Print the table row of `simulation` at the end of day `day_number`."""
    ((oldest_batch_s,),) = simulation.query_store("SELECT min(until_s) FROM batches")
    ((alert_count,),) = simulation.query_store("SELECT count(*) FROM alerts")
    store_mb = measure_directory_bytes(simulation.site.data_dir) / 1e6
    rss_mb = psutil.Process().memory_info().rss / 1e6
    age_days = (simulation.now.wall_s - oldest_batch_s) / 86_400
    print(f"{day_number:3} {rss_mb:10.0f} {store_mb:9.0f} {age_days:24.2f} {alert_count:12}", flush=True)


def main():
    """Print one row per simulated day."""
    with TemporaryDirectory() as site_directory:
        simulation = SiteSimulation(Path(site_directory), "retention = { trajectory_days = 2, alert_days = 3 }")
        simulation.store.database.execute("PRAGMA synchronous = OFF")  # A week of fsync calls would take hours.
        print("Day  Memory MB  Store MB  Oldest trajectory, days  Alerts kept")
        track_count = 0
        for hour in range(DAY_COUNT * 24):
            paths = generate_paths(hour)
            start_s = START_TIME_S + 3600 * hour
            observations = generate_observations(paths, 3600, start_s=start_s, first_track_id=track_count + 1)
            simulation.replay_observations(observations)
            track_count += len(paths)
            if hour % 24 == 23:
                print_resource_usage(simulation, hour // 24 + 1)
