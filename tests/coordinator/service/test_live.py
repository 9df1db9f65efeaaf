"""The live coordinator's guarantees, tested in simulated time."""

import random
import sqlite3
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from common.protocol.messages import (
    FROZEN_TIMEOUT_S,
    BatchEnvelope,
    Heartbeat,
    NodeHeartbeat,
    pack_message,
    unpack_message,
)
from common.runtime.errors import CrowdwatchError
from coordinator.pipeline import SitePipeline
from coordinator.service.replay import replay_batches
from coordinator.storage import history, store
from edge.batcher import Batcher
from edge.uplink import spool
from tests.support.inputs import make_standing_path, make_walking_paths, run_crowdwatch
from tests.support.simulation import START_TIME_S, SiteSimulation, generate_observations

PATHS = [*make_walking_paths(40), make_standing_path(30, 90)]


@pytest.fixture
def site(tmp_path):
    return SiteSimulation(tmp_path)


def query_sequence_numbers(site):
    return [
        unpack_message(payload).sequence_number
        for (payload,) in site.query_store("SELECT data FROM batches ORDER BY id")
    ]


@settings(max_examples=4, phases=[Phase.generate])
@given(seed=st.integers(0, 1000))
@pytest.mark.slow
def test_message_loss_and_crashes_neither_lose_nor_duplicate_data(tmp_path_factory, seed):
    baseline_site = SiteSimulation(tmp_path_factory.mktemp("baseline"))
    faulty_site = SiteSimulation(tmp_path_factory.mktemp("faulty"))
    rng = random.Random(seed)
    faulty_site.should_drop_message = lambda: rng.random() < 0.1
    for observation in generate_observations(PATHS, 200):
        baseline_site.advance_one_second(observation)
        should_crash = rng.random() < 0.05
        faulty_site.advance_one_second(observation, commit=not should_crash)
        if should_crash:
            faulty_site.restart_coordinator()
    baseline_site.drain_spool()
    faulty_site.drain_spool()
    assert query_sequence_numbers(faulty_site) == list(range(1, 201))
    assert (
        faulty_site.query_store("SELECT * FROM models ORDER BY 1, 2, 3")
        == baseline_site.query_store("SELECT * FROM models ORDER BY 1, 2, 3")
        != []
    )
    (actual_alert,) = faulty_site.list_stored_alerts("standing")
    (expected_alert,) = baseline_site.list_stored_alerts("standing")
    assert actual_alert.raised_s == pytest.approx(expected_alert.raised_s, abs=2, rel=0)
    # If the coordinator restarts just before the alert closes, the restart time may become its end.
    assert 0 <= actual_alert.end_s - expected_alert.end_s <= 8


def test_all_batches_arrive_and_the_alert_resumes_after_a_disconnection(site):
    observations = generate_observations(PATHS, 200)
    site.replay_observations(islice(observations, 70))
    site.should_drop_message = lambda: True
    site.replay_observations(islice(observations, 30))
    assert [(alert.kind, alert.unobserved) for alert in site.list_stored_alerts()] == [
        ("standing", True),
        ("camera_offline", False),
    ]
    site.should_drop_message = lambda: False
    site.replay_observations(observations)
    standing_alert, offline_alert = site.list_stored_alerts()
    assert (standing_alert.unobserved, standing_alert.end_s) == (False, pytest.approx(START_TIME_S + 121, abs=2, rel=0))
    assert offline_alert.end_s > offline_alert.raised_s
    assert query_sequence_numbers(site) == list(range(1, 201))
    assert site.query_store("SELECT * FROM blind") == []


def test_restarted_camera_drains_its_spool_and_its_alert_stays_unobserved_until_dismissed(site):
    observations = generate_observations(PATHS, 80)
    site.replay_observations(islice(observations, 70))
    site.should_drop_message = lambda: True
    site.replay_observations(observations)
    site.restart_camera(2)
    site.should_drop_message = lambda: False
    site.replay_observations(generate_observations([], 200, start_s=START_TIME_S + 90))
    assert query_sequence_numbers(site)[:81] == [*range(1, 81), 1]
    (alert,) = site.list_stored_alerts("standing")
    assert (alert.unobserved, alert.end_s) == (True, None)
    assert site.query_store("SELECT start_s, end_s FROM blind") == [(START_TIME_S + 80, START_TIME_S + 91)]
    assert site.operator.apply_action(alert.id, "dismiss").end_s == site.now.wall_s


def test_short_batch_gap_marks_an_alert_unobserved_without_closing_it(site):
    for second, observation in enumerate(generate_observations([make_standing_path(20, 100)[:657]], 120), 1):
        if not 78 < second < 83:  # The stationary person's track ends in the gap.
            ended_track_ids = [1] if second == 83 else []
            site.advance_one_second(replace(observation, ended_track_ids=ended_track_ids))
    assert [(alert.kind, alert.unobserved, alert.end_s) for alert in site.list_stored_alerts()] == [
        ("standing", True, None)
    ]


@pytest.mark.parametrize("fault", ["offline", "frozen", "covered"])
def test_camera_fault_creates_one_alert_and_one_outage(site, fault):
    for second, observation in enumerate(generate_observations([], 60), 1):
        site.advance_one_second(replace(observation, fault=fault, regions=None) if 20 < second <= 40 else observation)
    (alert,) = site.list_stored_alerts()
    outage_start_s = START_TIME_S + 20
    if fault == "frozen":
        outage_start_s -= FROZEN_TIMEOUT_S
    assert (alert.kind, alert.start_s, alert.end_s) == (f"camera_{fault}", outage_start_s + 1, START_TIME_S + 41)
    assert site.query_store("SELECT start_s, end_s, cause FROM blind") == [(outage_start_s, START_TIME_S + 41, fault)]


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.slow
def test_camera_move_suspends_zones_across_a_restart_until_resolved(tmp_path, reset):
    site = SiteSimulation(
        tmp_path,
        "[defaults.zones.post]\npolygon = [[0, 0], [640, 0], [640, 360], [0, 360]]\nfloors.exempt = ['standing']",
    )
    observations = generate_observations(
        [
            *make_walking_paths(100),
            make_standing_path(30, 40),
            make_standing_path(130, 40),
            make_standing_path(230, 40),
        ],
        300,
    )
    site.replay_observations(islice(observations, 100))
    site.advance_one_second(replace(next(observations), fault="moved"))
    site.restart_coordinator()
    site.replay_observations(islice(observations, 100))
    previous_placement = site.service.get_placements()["gate"]
    site.operator.resolve_camera_move("gate", reset=reset)
    assert bool(site.service.get_camera_view("gate", site.now)["learned"]["flows"]) != reset
    assert site.service.get_placements()["gate"] != previous_placement
    site.replay_observations(observations)
    assert [
        (alert.kind, round(alert.raised_s - START_TIME_S, -1), bool(alert.end_s)) for alert in site.list_stored_alerts()
    ] == [
        ("camera_moved", 100, True),
        ("standing", 160, True),
    ]


def test_full_disk_publishes_alerts_but_acknowledges_only_stored_batches(tmp_path):
    site = SiteSimulation(tmp_path, "[webhooks.radio]\nurl = 'http://127.0.0.1:9/'\nsecret = 's'")
    observations = generate_observations(PATHS, 200)
    database = site.store.database
    database.execute(f"PRAGMA max_page_count = {site.query_store('PRAGMA page_count')[0][0]}")
    site.replay_observations(islice(observations, 150))
    assert [event.id.partition("-")[2] for event in site.outbox.pending_events["webhooks.radio"]] == [
        "opened",
        "closed",
    ]
    assert "full" in site.status.warnings[0]
    assert (
        len(site.window.spool.pending_batches) + len(query_sequence_numbers(site))
        == 150
        > len(query_sequence_numbers(site))
    )
    database.execute("PRAGMA max_page_count = 1000000")
    site.replay_observations(observations)
    assert query_sequence_numbers(site) == list(range(1, 201))
    assert len(site.list_stored_alerts()) == 1
    assert not site.store.error_message


def test_spool_is_bounded_and_works_without_a_writable_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_BATCH_COUNT", 5)
    (tmp_path / "file").touch()
    for directory in (tmp_path, tmp_path / "file"):
        batch_spool = spool.Spool(directory, "gate")
        for sequence_number in range(20):
            batch_spool.append_batch((1, sequence_number), b"batch")
        assert [position[1] for position, _ in batch_spool.pending_batches] == [15, 16, 17, 18, 19]
    assert spool.Spool(tmp_path, "gate").pending_batches == batch_spool.pending_batches


def test_retention_deletes_everything_except_held_alerts(tmp_path):
    site = SiteSimulation(tmp_path, "retention = { trajectory_days = 1, alert_days = 2 }")
    site.replay_observations(generate_observations([make_standing_path(20, 40), make_standing_path(100, 40)], 200))
    held_alert, _ = site.list_stored_alerts()
    site.operator.apply_action(held_alert.id, "hold")
    site.elapsed_s += 90_000
    site.advance_one_second()
    assert (query_sequence_numbers(site), len(site.list_stored_alerts("standing"))) == ([], 2)
    site.elapsed_s += 90_000
    site.advance_one_second()
    assert [alert.id for alert in site.list_stored_alerts("standing")] == [held_alert.id]


@pytest.mark.slow
def test_replay_reports_the_alerts_that_other_thresholds_change(site):
    site.replay_observations(
        generate_observations(
            [
                *make_walking_paths(60),
                make_standing_path(20, 25),
                make_standing_path(100, 40),
                make_standing_path(160, 70),
            ],
            260,
        )
    )
    differences = {}
    for threshold_s in (30, 20, 60):
        site.configure_site(f"floors.standing_s = {threshold_s}")
        diff = replay_batches(store.connect_database(site.site.data_dir), site.site, history.HistoryFilter())
        removed_tracks = [alert.track for alert in diff.removed_alerts]
        added_tracks = [alert.track for alert in diff.added_alerts]
        differences[threshold_s] = diff.unchanged_count, removed_tracks, added_tracks
    assert differences == {30: (2, [], []), 20: (2, [], ["61"]), 60: (1, ["62"], [])}
    assert (
        "1 the same, 1 would go (-), 0 would come" in run_crowdwatch("replay", site.site_directory / "site.toml").stdout
    )


@pytest.mark.slow
def test_alerts_command_lists_a_stopped_site_in_utc_with_filters(site):
    site.replay_observations(generate_observations(PATHS, 200))

    def run_alerts_command(*arguments):
        return run_crowdwatch("alerts", site.site_directory / "site.toml", *arguments)

    assert run_alerts_command().stdout.startswith("2027-01-15T08:01:00Z  standing")
    assert (
        len(run_alerts_command("--csv", "--kind", "Standing", "--since", "2027-01-15T09:00+01:00").stdout.splitlines())
        == 2
    )
    assert (
        run_alerts_command("--json", "--camera", "test").stdout
        == run_alerts_command("--open").stdout
        == run_alerts_command("--until", "2027-01-15").stdout
        == ""
    )
    assert "no camera 'Gat'. Did you mean 'gate'?" in run_alerts_command("--camera", "Gat").stderr
    assert "Did you mean standing?" in run_alerts_command("--kind", "standng").stderr
    assert "not running" in run_crowdwatch("status", site.site_directory / "site.toml").stderr


def test_store_with_a_newer_schema_is_rejected_unmodified(site):
    site.store.database.execute("PRAGMA user_version = 99")
    with pytest.raises(CrowdwatchError, match="format 99"):
        site.restart_coordinator()
    database = sqlite3.connect(site.site.data_dir / store.DATABASE_FILE_NAME)
    assert database.execute("PRAGMA user_version").fetchone() == (99,)


def test_only_settings_used_by_the_camera_restart_it(site):
    placements = [site.service.get_placements()["gate"]]
    for changed_setting in ("floors.standing_s = 10", "defaults.masks = [[[0, 0], [9, 0], [9, 9]]]"):
        site.configure_site(changed_setting)
        site.service.apply_config(site.site, site.now)
        placements.append(site.service.get_placements()["gate"])
    assert placements[0] == placements[1] != placements[2]


def test_status_warns_of_missing_nodes_clock_skew_and_version_mismatch(tmp_path):
    site = SiteSimulation(
        tmp_path, "".join(f"[cameras.{name}]\nsource = 'x'\nnode = '{name}'\n" for name in "abcd"), is_distributed=True
    )
    for heartbeat in (
        NodeHeartbeat("a", "1", "", START_TIME_S),
        NodeHeartbeat("b", "2", "", START_TIME_S + 3600),
        NodeHeartbeat("c", "", "Ray 9", START_TIME_S),
    ):
        site.service.receive_message(heartbeat.node_name.encode(), pack_message(heartbeat), site.now)
    skew_warning, version_warning, missing_warning = site.status.warnings
    assert skew_warning == "Node b has a clock that is 3600 s ahead."
    assert version_warning.startswith("Node c has another version: Ray 9")
    assert missing_warning == "Node d is missing."


@settings(max_examples=12, phases=[Phase.generate])
@given(seed=st.integers(0, 10_000))
@pytest.mark.slow
def test_corrupt_batches_do_not_affect_valid_ones(tmp_path_factory, seed):
    site = SiteSimulation(tmp_path_factory.mktemp("site"), "[cameras.faulty]\nsource = 'faulty.mp4'")
    rng = np.random.default_rng(seed)
    batcher = Batcher("faulty", None, epoch=1)
    for observation in generate_observations(PATHS, 130):
        packed_batch = pack_message(batcher.build_batch(observation))
        for attempt in range(6):
            site.service.receive_message(b"faulty", pack_message(Heartbeat("faulty", 0, 0)), site.now)
            evaluated_position = site.service.drain_replies()[-1][1].ack.evaluated_position
            corrupt_batch = np.frombuffer(packed_batch, np.uint8).copy()
            corrupt_byte_count = 1 + attempt // 2
            random_bytes = rng.integers(0, 256, corrupt_byte_count)
            byte_indices = rng.integers(12, len(packed_batch), corrupt_byte_count)
            corrupt_batch[byte_indices] = random_bytes
            packed_envelope = pack_message(BatchEnvelope(evaluated_position, corrupt_batch.tobytes()))
            if attempt == 5:
                packed_envelope = packed_envelope[: rng.integers(len(packed_envelope))]
            site.service.receive_message(b"faulty", packed_envelope, site.now)
        site.advance_one_second(observation)
    site.drain_spool()
    assert site.status.dropped_messages["malformed"] > 130
    assert "unjudged" not in site.status.dropped_messages
    assert site.query_store("SELECT count(*) FROM batches WHERE camera = 'gate'") == [(130,)]
    assert [alert.kind for alert in site.list_stored_alerts() if alert.camera == "gate"] == ["standing"]


def test_evaluation_failure_is_counted_and_later_batches_are_processed(site, monkeypatch):
    observations = generate_observations(PATHS, 100)
    site.replay_observations(islice(observations, 10))
    with monkeypatch.context() as patch:
        patch.setattr(SitePipeline, "process_batch", lambda *_: 1 / 0)
        site.advance_one_second(next(observations))
    site.replay_observations(observations)
    assert site.status.dropped_messages["unjudged"] == 1
    assert [alert.kind for alert in site.list_stored_alerts()] == ["standing"]


def test_oversized_too_frequent_and_unknown_messages_are_dropped_and_counted(site):
    site.service.receive_message(b"large", b"\x01" * (2 << 20), site.now)
    site.service.receive_message(b"unknown", pack_message(Heartbeat("nobody", 0, 0, needs_assignment=True)), site.now)
    for _ in range(1000):
        site.service.receive_message(b"frequent", pack_message(Heartbeat("gate", 0, 0)), site.now)
    assert site.status.dropped_messages == {"malformed": 0, "oversized": 1, "too_frequent": 700, "unknown_camera": 1}
    assert {routing_id for routing_id, _ in site.service.drain_replies()} == {b"frequent"}
