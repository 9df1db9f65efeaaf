"""The results of an analysis of recordings. The field names are part of the public API."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from common.geometry.calibration import Point
from coordinator.models.listing import LocalCluster, MergedCluster
from coordinator.records.alerts import Alert
from coordinator.records.measure import Measure
from coordinator.reports.charts import Chart


class PersonResult(Struct, frozen=True, kw_only=True):
    """One track: a row of people.csv. Unknown values are None."""

    camera: str
    track: str
    """The person's id in the input or in the tracks file."""
    start_s: float
    end_s: float
    phase: str | None = None
    cluster: int | None = None
    """The id of the nearest merged cluster."""
    cluster_size: float | None = None
    score: float | None = None
    """The K-NN distance: of the person with the default method, and of their cluster with the published one."""
    one_in: float | None = None
    """The inverse frequency of `score`: one in this many people reaches it. Default method only."""
    alerts: tuple[str, ...] = ()
    """The kinds of the alerts on this track."""


@dataclass(kw_only=True)
class ClusterResults:
    """The contents of clusters.json."""

    local: Sequence[LocalCluster] = ()
    """The clusters that the cameras sent."""
    merged: Sequence[MergedCluster] = ()
    """The coordinator's clusters at the end of the inputs."""


@dataclass(kw_only=True)
class CameraResult:
    """The results of one input."""

    name: str
    label: str | None = None
    """The display name from the site file, if it has one."""
    size: tuple[int, int] | None = None
    """The frame width and height in pixels, if the input has frames."""
    in_metres: bool = False
    duration_s: float = 0.0
    frames: int = 0
    """The number of decoded frames; 0 for a trajectory file."""
    people: int = 0
    """The number of tracks. A person whose track is lost and restarted counts twice."""
    paths: list[list[tuple[float, float]]] = field(default_factory=list, repr=False)
    """A sample of the trajectories, for drawing, in the units of the input."""
    picture: bytes | None = field(default=None, repr=False)
    """A JPEG snapshot of the view."""
    zones: dict[str, list[Point]] = field(default_factory=dict, repr=False)
    """The vertices of each zone, as in the site file."""
    lines: dict[str, tuple[Point, Point]] = field(default_factory=dict, repr=False)
    """The endpoints of each line."""
    charts: list[Chart] = field(default_factory=list, repr=False)
    """The measures of each measurement site, downsampled for drawing."""
    notes: list[str] = field(default_factory=list)
    """What could not be evaluated, and why."""
    error: str | None = None
    """Why the input could not be read to its end. The results cover everything before the error."""


@dataclass(kw_only=True)
class Results:
    """The return value of `crowdwatch.analyze`."""

    method: str
    """A description of the method and its parameters."""
    cameras: list[CameraResult]
    alerts: list[Alert]
    """In the order in which they were raised."""
    pictures: dict[str, bytes] = field(default_factory=dict, repr=False)
    """By alert id, a JPEG snapshot from the time when the alert was raised."""
    people: Sequence[PersonResult] = field(default=(), repr=False)
    """Each person's score and cluster, as in people.csv."""
    clusters: ClusterResults = field(default_factory=ClusterResults, repr=False)
    """As in clusters.json."""
    measures: Iterable[Measure] = field(default=(), repr=False, compare=False)
    """The rows of measures.csv. Each iteration reads that file."""
    usual_paths: dict[str, list[list[tuple[float, float]]]] = field(default_factory=dict, repr=False)
    """By alert id, the typical paths nearest to the alert's path."""

    @property
    def incidents(self) -> list[list[Alert]]:
        """The alerts of each incident, in the order in which they were raised."""
        incidents: dict[str, list[Alert]] = {}
        for alert in self.alerts:
            if alert.incident:
                incidents.setdefault(alert.incident, []).append(alert)
        return list(incidents.values())
