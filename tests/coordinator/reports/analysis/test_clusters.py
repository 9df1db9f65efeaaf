"""people.csv, clusters.json, and the equivalent results in the Python API."""

import csv
import json
import pickle
from collections import Counter

import msgspec
import pytest

import crowdwatch
from coordinator.models.typical_paths import TypicalPathIndex
from coordinator.reports.analysis.packed_list import CompressedList
from coordinator.reports.analysis.results import PersonResult
from tests.support.inputs import interpolate_path, make_standing_path, make_walking_paths, write_paths_csv


def read_people_and_clusters(output_directory):
    with (output_directory / "people.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file)), json.loads((output_directory / "clusters.json").read_text())


@pytest.fixture
def input_files(tmp_path):
    east_file = write_paths_csv(tmp_path / "east.csv", [*make_walking_paths(60), make_standing_path(100, 50)])
    return [east_file, write_paths_csv(tmp_path / "west.csv", make_walking_paths(20, seed=1))]


@pytest.mark.parametrize(("method", "model"), [(None, "site"), (crowdwatch.Paper(), "paper")])
@pytest.mark.slow
def test_every_person_has_a_score_and_a_merged_cluster(input_files, tmp_path, method, model):
    results = crowdwatch.analyze(input_files, tmp_path / "out", method=method, use_ray=False)
    people, clusters = read_people_and_clusters(tmp_path / "out")
    assert Counter(row["camera"] for row in people) == {"east": 61, "west": 20}
    merged = {cluster["id"]: cluster for cluster in clusters["merged"]}
    assert (clusters["version"], len(merged)) == (1, len(clusters["merged"]))
    for row in people:
        cluster = merged[int(row["cluster"])]
        assert (cluster["model"], cluster["count"]) == (model, float(row["cluster_size"]))
        assert cluster["camera"] == (row["camera"] if method else None)
    for level in ("local", "merged"):
        assert sum(cluster["count"] for cluster in clusters[level] if cluster["model"] == model) == 81
        assert clusters[level] == msgspec.to_builtins(list(getattr(results.clusters, level)))
    rarest_row = max(people, key=lambda row: float(row["score"]))
    assert (rarest_row["camera"], rarest_row["track"], rarest_row["cluster_size"]) == ("east", "61", "1.0")
    assert rarest_row["alerts"] == ("anomalous" if method else "standing")
    if method:
        assert rarest_row["one_in"] == ""
    else:
        assert float(rarest_row["one_in"]) > 20
    csv_scores = [(row["track"], float(row["score"])) for row in people]
    assert [(person.track, person.score) for person in results.people] == csv_scores


def test_cluster_centres_are_in_input_units(input_files, tmp_path):
    merged = crowdwatch.analyze(input_files[0], tmp_path / "out").clusters.merged
    (dwell_centre,) = [cluster.meaning for cluster in merged if cluster.model == "waits"]
    assert (*dwell_centre["at"], dwell_centre["seconds"]) == pytest.approx((10, 2, 51), abs=1.5)
    largest_cluster = max((cluster for cluster in merged if cluster.model == "site"), key=lambda cluster: cluster.count)
    assert largest_cluster.meaning["speed_mps"] == pytest.approx(1.3, abs=0.15)


def test_paper_method_alerts_match_the_members_of_anomalous_clusters(input_files, tmp_path):
    results = crowdwatch.analyze(input_files, tmp_path / "out", method=crowdwatch.Paper(), use_ray=False)
    anomalous_ids = {cluster.id for cluster in results.clusters.merged if cluster.anomalous}
    assert anomalous_ids == {cluster.id for cluster in results.clusters.merged if cluster.score > cluster.threshold}
    members = {(person.camera, person.track) for person in results.people if person.cluster in anomalous_ids}
    assert members == {(alert.camera, alert.track) for alert in results.alerts} != set()


def test_short_track_has_no_score_and_formula_prefixes_are_escaped(tmp_path):
    source = write_paths_csv(tmp_path / "=hall.csv", [*make_walking_paths(5), interpolate_path((0, 0, 0), (1, 1, 0))])
    source.write_text(source.read_text().replace("\n6,", "\n@Süd,"))
    results = crowdwatch.analyze(source, tmp_path / "out")
    first_row = read_people_and_clusters(tmp_path / "out")[0][0]
    assert [first_row[name] for name in ("camera", "track", "score", "cluster")] == ["'=hall", "'@Süd", "", ""]
    assert (results.people[0].track, results.people[0].score) == ("@Süd", None)


@pytest.mark.parametrize("method", [None, crowdwatch.Paper()])
def test_unreadable_input_produces_empty_files(tmp_path, method):
    (tmp_path / "empty.csv").write_text("")
    crowdwatch.analyze(tmp_path / "empty.csv", tmp_path / "out", method=method)
    people, clusters = read_people_and_clusters(tmp_path / "out")
    assert people == clusters["merged"] == clusters["local"] == []


def test_typical_paths_of_an_alert_are_nearby_other_tracks(input_files, tmp_path):
    results = crowdwatch.analyze(input_files[0], tmp_path / "out", method=crowdwatch.Paper())
    (alert,) = results.alerts
    paths = results.usual_paths[alert.id]
    assert len(paths) == 3
    assert all(0 < max(abs(y - 2) for _, y in path) < 0.6 for path in paths)  # 0 would be the alert's path


def test_nearest_path_search_ignores_direction():
    path_index = TypicalPathIndex(
        [(path, 0) for path in ([(0, 3), (9, 3)], [(9, 1), (0, 1)], [(0, 9), (9, 9)], [(0, 5), (9, 5)])]
    )
    assert [path[0] for path in path_index.find_nearest_paths([(0, 0), (4, 0), (9, 0)])] == [(9, 1), (0, 3), (0, 5)]
    assert path_index.find_nearest_paths([]) == TypicalPathIndex([]).find_nearest_paths([(0, 0)]) == []


def test_anomalous_path_is_never_returned_as_typical():
    path_index = TypicalPathIndex([([(0, y), (9, y)], 0.1 if y else 3.0) for y in range(20)])
    assert [path[0] for path in path_index.find_nearest_paths([(0, 0), (9, 0)])] == [(0, 1), (0, 2), (0, 3)]


def test_compressed_list_is_compact_and_behaves_as_a_sequence():
    people = [
        PersonResult(camera="gate", track=str(index), start_s=index / 10, end_s=index / 10 + 9, score=0.1)
        for index in range(20_000)
    ]
    pickled_list = pickle.dumps(CompressedList(PersonResult, people))
    compressed_list = pickle.loads(pickled_list)
    assert len(pickled_list) < 40 * len(people)
    assert (len(compressed_list), compressed_list[256], compressed_list[-1], compressed_list[250:260]) == (
        20_000,
        people[256],
        people[-1],
        people[250:260],
    )
    assert list(compressed_list) == people
