"""Writes people.csv and clusters.json, one record at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from coordinator.reports.analysis.results import ClusterResults, PersonResult
from coordinator.reports.csv_writer import Row, write_csv_rows

CLUSTERS_VERSION = 1  # incremented when a field is removed or changes its meaning


def write_people_csv(people: Iterable[PersonResult], path: Path) -> None:
    """Write a header and one row for each of `people` to `path`."""
    write_csv_rows(path, _iter_person_rows(people))


def _iter_person_rows(people: Iterable[PersonResult]) -> Iterator[Row]:
    yield PersonResult.__struct_fields__
    for person in people:
        cells = msgspec.structs.asdict(person) | {"alerts": " ".join(person.alerts)}
        yield cells.values()


def write_clusters_json(clusters: ClusterResults, method: str, path: Path) -> None:
    """Write `clusters` and the name of their `method` to `path`, one cluster per line for line-based tools."""
    with path.open("wb") as file:
        file.write(b'{"version":%d,"method":%b' % (CLUSTERS_VERSION, msgspec.json.encode(method)))
        for level_name, level_clusters in ((b"merged", clusters.merged), (b"local", clusters.local)):
            file.write(b',\n"%b":[' % level_name)
            for index, cluster in enumerate(level_clusters):
                separator = b",\n" if index else b"\n"
                file.write(separator + msgspec.json.encode(cluster))
            file.write(b"\n]")
        file.write(b"}\n")
