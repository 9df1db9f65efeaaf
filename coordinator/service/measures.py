"""The current measures of a live site: those of each measurement site, and the total."""

from collections import deque
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from common.config.camera import CameraSettings
from coordinator.records.measure import Measure, get_flow_limit
from coordinator.reports.charts import CameraCharts, Chart

MAX_MEASURE_AGE_S = 15  # an older measure is stale: its camera is unresponsive, or is still draining its spool
CHART_WINDOW_S = 600
CHART_INTERVAL_S = 5


class SiteTotal(Struct, kw_only=True):
    """The number of people in all views, in the same second."""

    t_s: int | None
    people: int | None
    """Null if no camera's count is known."""
    estimate: bool
    """Whether any camera's count is an estimate."""
    uncounted_cameras: int
    """The number of cameras whose count is unknown, and so is not in `people`."""


class SiteMeasures(Struct, kw_only=True):
    """The site's total, and the measure of each view, zone and line, at `now_s` (Unix seconds)."""

    now_s: float
    site: SiteTotal
    places: list[Measure]


class CurrentCameraMeasures(NamedTuple):
    """The current measures of one camera."""

    measures: list[Measure]
    """One per measurement site. The whole view is first."""
    view_measures_by_time: dict[int, Measure]
    """The whole view's measures of the last few seconds, by timestamp. Empty if the current count is unknown."""


class RecentMeasures:
    """One camera's recent measures and their charts."""

    def __init__(self) -> None:
        self._charts = CameraCharts(max_point_count=CHART_WINDOW_S // CHART_INTERVAL_S, interval_s=CHART_INTERVAL_S)
        self._view_history: deque[Measure] = deque(maxlen=2 * MAX_MEASURE_AGE_S)
        self._latest_by_site: dict[str, Measure] = {}
        self._pending_view_measures: list[Measure] = []

    def add_measures(self, measures: list[Measure]) -> None:
        """Record the `measures` of one batch, and delete the charts of measurement sites that they do not include."""
        if not measures:
            return
        if measures[-1] is self._latest_by_site.get(measures[-1].place):
            return  # After a batch whose evaluation failed, the pipeline still has the previous batch's measures.
        view_measures = [measure for measure in measures if not measure.place]
        self._view_history += view_measures
        self._pending_view_measures += view_measures
        self._latest_by_site = {measure.place: measure for measure in measures}
        self._charts.add_measures(measures)
        for site_name in self._charts.by_measurement_site.keys() - self._latest_by_site.keys():
            del self._charts.by_measurement_site[site_name]

    def drain_view_measures(self) -> list[Measure]:
        """Return the measures of the whole view that were added since the last call."""
        view_measures = self._pending_view_measures
        self._pending_view_measures = []
        return view_measures

    def get_people_count(self, now_s: float) -> float | None:
        """Return the count of the whole view, or None if it is unknown or stale at `now_s` (Unix seconds)."""
        view_measure = self._latest_by_site.get("")
        if view_measure and _is_current(view_measure, now_s):
            return view_measure.people
        return None

    def get_current_measures(
        self, camera_name: str, settings: CameraSettings, now_s: float, *, is_monitoring: bool
    ) -> CurrentCameraMeasures:
        """Return a measure for the view of `camera_name` and for each zone and line in `settings`.

        Its values are None unless the camera `is_monitoring` and the measure is current at `now_s` (Unix seconds).
        """
        measures = []
        for empty_measure in _build_empty_measures(camera_name, settings, int(now_s)):
            latest_measure = self._latest_by_site.get(empty_measure.place)
            if is_monitoring and latest_measure and _is_current(latest_measure, now_s):
                measures.append(latest_measure)
            else:
                measures.append(empty_measure)
        if measures[0].people is None:
            return CurrentCameraMeasures(measures, {})
        return CurrentCameraMeasures(measures, {measure.t_s: measure for measure in self._view_history})

    def get_charts(self, now_s: float) -> list[Chart]:
        """Return copies of the charts, limited to the `CHART_WINDOW_S` before `now_s` (Unix seconds)."""
        window_start_s = now_s - CHART_WINDOW_S
        return [
            replace(chart, points=[point for point in chart.points if point.t_s > window_start_s])
            for chart in self._charts.by_measurement_site.values()
        ]


def _build_empty_measures(camera_name: str, settings: CameraSettings, time_s: int) -> list[Measure]:
    measures = [Measure(camera_name, "", time_s)]
    for name, zone in settings.zones.items():
        measures.append(Measure(camera_name, name, time_s, capacity=zone.capacity))
    for name, line in settings.lines.items():
        measures.append(Measure(camera_name, name, time_s, flow_limit=get_flow_limit(line)))
    return measures


def _is_current(measure: Measure, now_s: float) -> bool:
    return now_s - measure.t_s <= MAX_MEASURE_AGE_S


def aggregate_site_measures(cameras: list[CurrentCameraMeasures], now_s: float) -> SiteMeasures:
    """Combine the measures of `cameras` at `now_s` (Unix seconds).

    The total is that of the latest second that every camera with a known count has reached.
    """
    common_time_s = min((camera.measures[0].t_s for camera in cameras if camera.view_measures_by_time), default=None)
    view_measures = []
    if common_time_s is not None:
        for camera in cameras:
            if view_measure := camera.view_measures_by_time.get(common_time_s):
                view_measures.append(view_measure)
    person_counts = [measure.people for measure in view_measures if measure.people is not None]
    total = SiteTotal(
        t_s=common_time_s,
        people=round(sum(person_counts)) if person_counts else None,
        estimate=any(measure.estimate for measure in view_measures),
        uncounted_cameras=len(cameras) - len(person_counts),
    )
    measures = [measure for camera in cameras for measure in camera.measures]
    return SiteMeasures(now_s=now_s, site=total, places=measures)
