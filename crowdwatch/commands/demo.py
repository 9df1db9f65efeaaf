"""The demo: a synthetic stadium, which needs no download, is analysed as recordings and then run live."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.resources import files
from pathlib import Path

from coordinator.records.alerts import Alert
from coordinator.storage import history, store
from coordinator.storage.cameras import query_stored_duration_s
from crowdwatch.cluster import data_directory
from crowdwatch.cluster.head import run_site
from crowdwatch.cluster.ray_launcher import Dashboard
from crowdwatch.synthetic import create_congestion_scene, create_demo_scenes, write_video

SITE_FILE_NAME = "demo.toml"
PLAN_FILE_NAME = "plan.svg"
BRIEF_DURATION_S = 55.0  # of live video; long enough for a running and a standing alert
BRIEF_TIMEOUT_S = 5 * BRIEF_DURATION_S  # of wall-clock time, in case the cameras deliver too little


def generate_demo_site(output_directory: Path, on_scene: Callable[[str], None] = lambda _: None) -> list[Path]:
    """Write the site file, its plan and its cameras' videos to `output_directory`, and return the videos' paths.

    `on_scene` receives each camera's name before its video is rendered.
    """
    video_directory = output_directory / "cameras"
    video_directory.mkdir(parents=True, exist_ok=True)
    for file_name in (SITE_FILE_NAME, PLAN_FILE_NAME):
        resource = files("crowdwatch.synthetic") / file_name
        (output_directory / file_name).write_bytes(resource.read_bytes())
    video_paths = []
    for scene in (*create_demo_scenes(), create_congestion_scene()):
        on_scene(scene.name)
        video_path = video_directory / f"{scene.name}.mp4"
        write_video(scene, video_path)
        video_paths.append(video_path)
    return video_paths


def run_live_demo(
    output_directory: Path,
    *,
    stop_early: bool,
    on_started: Callable[[str, Dashboard], None],
    on_alert: Callable[[Alert], None],
) -> list[Alert]:
    """Run the site in `output_directory` until Ctrl-C or, with `stop_early`, for `BRIEF_DURATION_S` seconds of video.

    `on_started` receives the console's URL and Ray's dashboard, and `on_alert` each new alert. Return those alerts.
    """
    start_s = time.time()
    data_dir = output_directory / "demo-data"
    _delete_stored_data(data_dir)
    alerts_by_id: dict[str, Alert] = {}

    def poll_alerts() -> bool:
        """Report the new alerts, and return whether the demo should stop."""
        with closing(store.connect_database(data_dir)) as database:
            for alert in history.query_alerts(database, history.HistoryFilter(since_s=start_s)):
                if alert.id not in alerts_by_id:
                    alerts_by_id[alert.id] = alert
                    on_alert(alert)
            stored_duration_s = query_stored_duration_s(database, since_s=start_s)
        return stop_early and (stored_duration_s > BRIEF_DURATION_S or time.time() - start_s > BRIEF_TIMEOUT_S)

    with suppress(KeyboardInterrupt):
        run_site(output_directory / SITE_FILE_NAME, address=None, on_started=on_started, should_stop=poll_alerts)
    return list(alerts_by_id.values())


def _delete_stored_data(data_dir: Path) -> None:
    """Delete the database and spools in `data_dir`, so that each demo starts without models or alerts."""
    with data_directory.lock_data_directory(data_dir):
        for path in (*data_dir.glob(f"{store.DATABASE_FILE_NAME}*"), *data_dir.glob("spool/*.sqlite*")):
            path.unlink()
