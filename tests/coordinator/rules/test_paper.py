"""The published method, checked against analytically derived values."""

import math

import pytest

import crowdwatch
from tests.support.inputs import make_standing_path, make_walking_paths, read_alerts, run_crowdwatch, write_paths_csv


@pytest.mark.slow
def test_fr2_flags_the_only_stationary_person(tmp_path):
    source = write_paths_csv(tmp_path / "hall.csv", [*make_walking_paths(60), make_standing_path(100, 60)])
    assert run_crowdwatch("analyze", source, "--out", tmp_path, "--method", "paper").returncode == 0
    (alert,) = read_alerts(tmp_path)
    assert (alert["camera"], alert["kind"], alert["track"]) == ("hall", "anomalous", "61")
    assert (alert["x"], alert["y"]) == (10, 2)


@pytest.fixture
def six_tracks_path(tmp_path):
    """A box file. Each person spends some frames in block A and then in block B, so FR2 maps them to 2-D points."""
    frame_counts = [(10, 1), (12, 1), (11, 9), (20, 1), (20, 9), (60, 1)]
    rows = [
        f"{100 * person_index + frame + 1},{person_index + 1},{2 if frame < a_frame_count else 10},0,4,4,1,-1,-1,-1\n"
        for person_index, (a_frame_count, b_frame_count) in enumerate(frame_counts)
        for frame in range(a_frame_count + b_frame_count)
    ]
    (tmp_path / "six.txt").write_text("".join(rows))
    return tmp_path / "six.txt"


def test_steps_4_to_6_match_analytic_values(six_tracks_path, tmp_path):
    # Within w = 5 only the first two join, at (11, 1). That leaves a rectangle of 9 by 8, and (60, 1).
    corner_score = (8 + 9 + math.hypot(8, 9)) / 3
    outlier_score = (40 + math.hypot(40, 8) + 49) / 3
    mean_score = (4 * corner_score + outlier_score) / 5
    threshold = mean_score + math.sqrt((4 * (corner_score - mean_score) ** 2 + (outlier_score - mean_score) ** 2) / 5)
    (alert,) = crowdwatch.analyze(six_tracks_path, tmp_path, method=crowdwatch.Paper(), fps=25).alerts
    assert (alert.track, alert.score) == ("6", round(outlier_score, 3))
    assert f"threshold here is {threshold:.1f}" in alert.reason


def test_tau_merges_clusters_that_w_keeps_separate(six_tracks_path, tmp_path):
    # Below tau = 8.5, (11, 9) merges into the pair at (11, 1), and (20, 9) into (20, 1).
    outlier_score = (math.hypot(49, 11 / 3 - 1) + math.hypot(40, 4)) / 2
    (alert,) = crowdwatch.analyze(six_tracks_path, tmp_path, method=crowdwatch.Paper(tau=8.5), fps=25).alerts
    assert alert.score == round(outlier_score, 3)


@pytest.mark.slow
def test_table_counts_match_analyze_results(tmp_path):
    source = write_paths_csv(tmp_path / "hall.csv", [*make_walking_paths(40), make_standing_path(100, 60)])
    _, header, *lines = [line.split() for line in run_crowdwatch("table", source).stdout.splitlines()]
    rows = lines[:3]
    title, *clusters = lines[3:]
    assert header == ["Block", "FR1", "FR2", "FR3"]
    assert [row[0] for row in rows] == ["8", "16", "32"]
    assert title == ["Clusters", "of", "41", "people"]
    for row, cluster_counts in zip(rows, clusters, strict=True):
        for encoding, alert_count, cluster_count in zip(header[1:], row[3:], cluster_counts[3:], strict=True):
            paper = crowdwatch.Paper(encoding=encoding.lower(), block_px=int(row[0]))
            results = crowdwatch.analyze(source, tmp_path, method=paper)
            assert (len(results.alerts), len(results.clusters.merged)) == (int(alert_count), int(cluster_count))
