"""An outage is recorded while it lasts, with its cause, and does not hide the next event."""

from dataclasses import replace
from itertools import islice

import pytest

from common.config.site import load_site
from tests.support.inputs import make_crossing_path, make_standing_path, run_crowdwatch
from tests.support.simulation import START_TIME_S, SiteSimulation, generate_observations


@pytest.fixture
def site(tmp_path):
    return SiteSimulation(tmp_path)


def query_outages(site):
    outages = site.query_store("SELECT start_s, end_s, cause FROM blind ORDER BY start_s")
    return [(start_s - START_TIME_S, end_s and end_s - START_TIME_S, cause) for start_s, end_s, cause in outages]


def advance_clock(site, duration_s):
    for _ in range(duration_s):
        site.advance_one_second()


@pytest.mark.slow
def test_unresponsive_camera_has_an_open_outage_that_becomes_a_stall(site):
    observations = generate_observations([], 100)
    site.replay_observations(islice(observations, 10))
    advance_clock(site, 20)
    assert query_outages(site) == [(10, None, "not answering")]
    assert "to now  gate: not answering" in run_crowdwatch("blind", site.site_directory / "site.toml").stdout
    site.restart_coordinator()
    site.replay_observations(islice(observations, 20, None))
    assert query_outages(site) == [(10, 31, "stalled")]


def test_camera_of_an_absent_node_has_an_open_outage(tmp_path):
    site = SiteSimulation(tmp_path, "defaults.node = 'north'", is_distributed=True)
    advance_clock(site, 20)
    assert query_outages(site) == [(0, None, "not answering")]


def test_each_fault_has_a_separate_outage_row(site):
    for second, observation in enumerate(generate_observations([], 100), 1):
        if 10 < second <= 22:
            observation = replace(observation, fault="covered", regions=None)
        elif 22 < second <= 92:
            observation = replace(observation, fault="offline", regions=None)
        site.advance_one_second(observation)
    assert query_outages(site) == [(10, 22, "covered"), (22, 93, "offline")]


@pytest.mark.parametrize("while_running", [True, False])
def test_renaming_a_camera_closes_its_outage(site, while_running):
    site.replay_observations(
        replace(observation, fault="covered", regions=None) for observation in generate_observations([], 10)
    )
    (site.site_directory / "site.toml").write_text('[cameras.door]\nsource = "gate.mp4"')
    site.site = load_site(site.site_directory / "site.toml")
    if while_running:
        site.service.apply_config(site.site, site.now)
    else:
        site.restart_coordinator()
    site.advance_one_second()
    assert query_outages(site) == [(0, 10, "covered")]


def test_dismissed_alert_does_not_absorb_a_new_person_after_a_camera_restart(site):
    site.replay_observations(generate_observations([make_standing_path(10, 100)], 60))
    site.operator.apply_action(site.list_stored_alerts()[0].id, "dismiss")
    site.restart_camera(2)
    site.replay_observations(generate_observations([make_standing_path(10, 60)], 60, start_s=START_TIME_S + 60))
    old_alert, new_alert = site.list_stored_alerts("standing")
    assert (old_alert.unobserved, new_alert.unobserved, new_alert.state) == (True, False, "new")


def test_unobserved_running_alert_does_not_absorb_a_later_runner(site):
    site.replay_observations(generate_observations([make_crossing_path(5, 4)], 9))
    advance_clock(site, 240)
    site.restart_camera(2)
    site.replay_observations(generate_observations([make_crossing_path(2, 4)], 20, start_s=START_TIME_S + 249))
    assert [alert.unobserved for alert in site.list_stored_alerts("running")] == [True, False]
