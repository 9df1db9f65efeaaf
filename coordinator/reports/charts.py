"""Downsamples measures for charts: a chart keeps the peak second of each interval."""

from collections.abc import Iterable

from msgspec import Struct

from coordinator.records.measure import Measure


class ChartPoint(Struct, frozen=True, array_like=True, gc=False):
    """The charted fields of one `Measure`."""

    t_s: int
    people: float | None
    density_per_m2: float | None
    speed_mps: float | None
    flow_per_m_min: float | None
    estimate: bool | None

    def get_peak_key(self) -> tuple[float, ...]:
        """Return the sort key that selects an interval's peak. Any known value outranks an unknown one."""
        values = (self.density_per_m2, self.people, self.flow_per_m_min)
        return tuple(-1 if value is None else value for value in values)


class Chart(Struct):
    """The time series of one measurement site. The field names are serialised."""

    last: Measure
    """The newest measure with a known value, if there is one."""
    step_s: int
    """The interval, in seconds, that each point represents."""
    points: list[ChartPoint]

    def add_point(self, point: ChartPoint) -> None:
        """Append `point`, or keep the higher of it and the last point if they are in the same interval."""
        if not self.points or self.points[-1].t_s // self.step_s != point.t_s // self.step_s:
            self.points.append(point)
        elif point.get_peak_key() > self.points[-1].get_peak_key():
            self.points[-1] = point

    def double_interval(self) -> None:
        """Double `step_s`, and downsample the points to it."""
        previous_points = self.points
        self.points = []
        self.step_s *= 2
        for point in previous_points:
            self.add_point(point)


class CameraCharts:
    """The charts of one camera's measurement sites, each with at most `max_point_count` points.

    With a fixed `interval_s` (seconds), the oldest points are dropped. Without one, the interval grows, so that a chart
    spans all its measures.
    """

    def __init__(self, *, max_point_count: int, interval_s: int | None = None) -> None:
        self._max_point_count = max_point_count
        self._fixed_interval_s = interval_s
        self.by_measurement_site: dict[str, Chart] = {}

    def add_measures(self, measures: Iterable[Measure]) -> None:
        """Add each of `measures`, which are in time order, to the chart of its measurement site."""
        for measure in measures:
            chart = self.by_measurement_site.get(measure.place)
            if chart is None:
                chart = Chart(measure, self._fixed_interval_s or 1, [])
                self.by_measurement_site[measure.place] = chart
            if measure.people is not None or measure.crossed_in is not None:
                chart.last = measure
            point = ChartPoint(
                measure.t_s,
                measure.people,
                measure.density_per_m2,
                measure.speed_mps,
                measure.flow_per_m_min,
                measure.estimate,
            )
            chart.add_point(point)
            while len(chart.points) > self._max_point_count:
                if self._fixed_interval_s:
                    del chart.points[0]
                else:
                    chart.double_interval()
