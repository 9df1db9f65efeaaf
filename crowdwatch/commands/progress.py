"""Progress callbacks of an analysis job."""

from coordinator.reports.analysis.results import Results
from crowdwatch.cluster.ray_launcher import Dashboard


class Progress:
    """Callbacks that do nothing. Override those that you need."""

    wants_dashboard = False
    """Whether a job on Ray should start Ray's dashboard, which costs some seconds."""

    def started(self, frames: dict[str, int | None]) -> None:
        """Called when the job starts. `frames` maps each camera to its frame count, or None if that is unknown."""

    def dashboard(self, dashboard: Dashboard) -> None:
        """Called with Ray's `dashboard` once it is running, if `wants_dashboard` is set."""

    def advanced(self, done: dict[str, tuple[int, bool]]) -> None:
        """Called periodically. `done` maps each camera to its processed frame count and whether it has finished."""

    def finished(self, results: Results) -> None:
        """Called once `results` are written. Ray, if it was started, runs until this returns."""
