"""Each second's measures are stored exactly once, despite restarts and a full disk."""

from dataclasses import replace

import numpy as np
import pytest

from common.protocol.messages import Region
from coordinator.service import measure_log
from coordinator.storage.measures import decode_cells
from tests.support.inputs import interpolate_path, make_crossing_path, make_walking_paths
from tests.support.simulation import SiteSimulation, generate_observations

ZONE_AND_LINE_SETTINGS = """[defaults]
zones.kiosk.polygon = [[200, 0], [400, 0], [400, 128], [200, 128]]
lines.door.ends = [[320, 200], [320, 0]]
"""
MEASURE_TABLES = "measures", "site_people", "heat"


def get_latest_measures(site):
    return site.service._state.cameras["gate"].stages.measures


def test_minute_rows_aggregate_each_committed_second_once_across_crashes(tmp_path):
    site = SiteSimulation(tmp_path, ZONE_AND_LINE_SETTINGS)
    measures_by_key = {}
    for second, observation in enumerate(generate_observations(make_walking_paths(40), 180), 1):
        site.advance_one_second(observation)
        measures_by_key |= {
            (measure.place, measure.t_s): measure for measure in get_latest_measures(site) if measure.people is not None
        }
        if second % 50 == 0:
            site.restart_coordinator()
    rows = site.query_store("SELECT * FROM measures WHERE place != 'door'")
    assert len(rows) == 6
    for row in rows:
        at_s, _, site_name, phase, monitored_s, mean_count, peak_count, mean_density, peak_density, *_ = row
        level_durations_s = list(row[-6:])
        minute_measures = [
            measure for (name, t_s), measure in measures_by_key.items() if name == site_name and at_s <= t_s < at_s + 60
        ]
        densities = [measure.density_per_m2 for measure in minute_measures if measure.level]
        assert (phase, monitored_s, peak_count, peak_density) == (
            "usual",
            len(minute_measures),
            max(measure.people for measure in minute_measures),
            max(densities),
        )
        assert (mean_count, mean_density) == pytest.approx(
            (np.mean([measure.people for measure in minute_measures]), np.mean(densities))
        )
        assert level_durations_s == [sum(measure.level == level for measure in minute_measures) for level in "ABCDEF"]
    expected_rows = sorted(
        (t_s, measure.people, 1) for (site_name, t_s), measure in measures_by_key.items() if not site_name
    )
    assert site.query_store("SELECT * FROM site_people") == expected_rows
    assert site.query_store("SELECT avg(speed_mps) FROM measures")[0][0] == pytest.approx(1.3, abs=0.1)


def test_crossings_are_counted_per_minute_after_a_crash_before_commit(tmp_path):
    site = SiteSimulation(tmp_path, ZONE_AND_LINE_SETTINGS)
    paths = [
        make_crossing_path(5, 1.3),
        make_crossing_path(10, 1.3),
        make_crossing_path(70, 1.3, reverse=True),
        make_crossing_path(95, 1.3),
        make_crossing_path(130, 1.3),
    ]
    for second, observation in enumerate(generate_observations(paths, 170), 1):
        site.advance_one_second(observation, commit=second != 90)
        if second == 90:
            site.restart_coordinator()
    assert site.query_store("SELECT crossed_in, crossed_out, people FROM measures WHERE place = 'door'") == [
        (2, 0, None),
        (1, 1, None),
        (1, 0, None),
    ]


@pytest.mark.slow
def test_restart_neither_loses_nor_duplicates_seconds_or_crossings(tmp_path):
    totals = []
    for name, restart_times_s in (("baseline", ()), ("restarted", (31, 62, 63))):
        (tmp_path / name).mkdir()
        site = SiteSimulation(tmp_path / name, "defaults.lines.door.ends = [[320, 0], [320, 360]]")
        for observation in generate_observations(make_walking_paths(80, interval_s=1), 100):
            site.advance_one_second(observation)
            if site.elapsed_s in restart_times_s:
                site.restart_coordinator()
        totals.append(
            site.query_store("SELECT sum(seconds), sum(crossed_in + crossed_out) FROM measures WHERE place = 'door'")
        )
    assert totals == [[(98, 80)]] * 2


@pytest.mark.parametrize("has_capacity", [True, False])
def test_pending_measures_are_bounded_while_the_disk_is_full(tmp_path, monkeypatch, has_capacity):
    monkeypatch.setattr(measure_log, "MAX_PENDING_ROW_COUNT", 1000 if has_capacity else 20)
    site = SiteSimulation(tmp_path)
    observations = list(generate_observations(make_walking_paths(10), 100))
    site.replay_observations(observations[:20])
    site.store.database.execute("PRAGMA query_only = ON")
    site.replay_observations(observations[20:80])
    assert site.store.error_message
    site.store.database.execute("PRAGMA query_only = OFF")
    site.replay_observations(observations[80:])
    ((monitored_s,),) = site.query_store("SELECT sum(seconds) FROM measures")
    if has_capacity:
        assert monitored_s == 98
    else:
        assert 50 < monitored_s < 60
    assert site.query_store("SELECT count(*), max(cameras) FROM site_people") == [(monitored_s, 1)]


def test_heatmap_uses_foot_points_or_the_crowd_estimate(tmp_path):
    site = SiteSimulation(tmp_path)
    observations = list(generate_observations([interpolate_path((0, 10.5, 2), (40, 10.5, 2))], 40))
    crowd_observations = [
        replace(observation, regions=[Region(100, 90, 200, 0, 0)]) for observation in observations[30:]
    ]
    site.replay_observations(observations[:30] + crowd_observations)
    # The last two seconds are not yet measured.
    ((observed_s, packed_cells),) = site.query_store("SELECT seconds, person_s FROM heat")
    assert {cell: value for cell, value in enumerate(decode_cells(packed_cells)) if value} == {
        18: observed_s - 8,
        100: 8 * 20,
    }


def test_no_measures_are_stored_during_an_outage(tmp_path):
    site = SiteSimulation(tmp_path, ZONE_AND_LINE_SETTINGS)
    site.replay_observations(
        replace(observation, regions=None, fault="covered") for observation in generate_observations([], 20)
    )
    assert [site.query_store(f"SELECT * FROM {table}") for table in MEASURE_TABLES] == [[], [], []]


def test_measures_have_the_same_retention_as_alerts(tmp_path):
    site = SiteSimulation(tmp_path, "retention = { trajectory_days = 1, alert_days = 3 }")
    site.replay_observations(generate_observations(make_walking_paths(2), 20))
    for is_retained in (True, False):
        site.elapsed_s += 2 * 86_400
        site.advance_one_second()
        assert [bool(site.query_store(f"SELECT * FROM {table}")) for table in MEASURE_TABLES] == [is_retained] * 3
