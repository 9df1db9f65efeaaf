"""The data stored by each released version loads completely, and a failed migration changes nothing."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from common.protocol import messages
from common.runtime.errors import CrowdwatchError
from coordinator.storage import history, schema, store
from crowdwatch.cluster.keys import NodeKey, load_or_create_site_keys, read_keys
from edge.runners.scene_file import SceneCheckpoint
from tests.support.inputs import run_crowdwatch
from tests.support.simulation import SiteSimulation

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture(params=["69a481e", "49f2b63"])
def site_directory(request, tmp_path):
    return shutil.copytree(RELEASED / request.param, tmp_path / "site")


@pytest.fixture
def expected_contents(site_directory):
    return json.loads((site_directory / "contents.json").read_text())


@pytest.fixture
def settings(site_directory):
    return (site_directory / "site.toml").read_text().partition("[cameras.gate]")[0]


def dump_database(site_directory):
    with closing(sqlite3.connect(site_directory / "data" / store.DATABASE_FILE_NAME)) as database:
        return schema.get_schema_version(database), list(database.iterdump())


@pytest.mark.slow
def test_commands_read_all_alerts_and_outages_and_replay_all_batches(site_directory, expected_contents):
    for command in ("alerts", "blind"):
        records = map(json.loads, run_crowdwatch(command, site_directory / "site.toml", "--json").stdout.splitlines())
        for actual, expected in zip(records, expected_contents[command], strict=True):
            assert {key: actual[key] for key in expected} == expected
    replay_output = run_crowdwatch("replay", site_directory / "site.toml").stdout
    assert "3 the same, 1 would go (-), 0 would come" in replay_output  # A silence now covers one alert.
    with closing(store.connect_database(site_directory / "data")) as database:
        assert schema.get_schema_version(database) == schema.SCHEMA_VERSION
        row_counts = {
            table: database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
            for table in expected_contents["rows"]
        }
        assert row_counts == expected_contents["rows"]
        assert all(
            history.load_alert_snapshot(database, alert["id"]).startswith(b"\xff\xd8")
            for alert in expected_contents["alerts"]
        )


@pytest.mark.parametrize("protocol_version_offset", [0, 1])
def test_service_restores_models_events_open_alerts_and_spool(
    site_directory, expected_contents, settings, monkeypatch, protocol_version_offset
):
    monkeypatch.setattr(messages, "PROTOCOL_VERSION", messages.PROTOCOL_VERSION + protocol_version_offset)
    site = SiteSimulation(site_directory, settings, elapsed_s=310)
    assert [list(position) for position, _ in site.window.spool.pending_batches] == expected_contents["spooled"]
    assert len(site.outbox.pending_events["webhooks.radio"]) == expected_contents["rows"]["outbox"]
    assert site.status.phase == "half-time"
    view_model = site.service.get_camera_view("gate", site.now._replace(wall_s=0))["learned"]
    assert (view_model["people"], len(view_model["normal"])) == (expected_contents["people"], 1)
    site.drain_spool()
    assert site.query_store("SELECT count(*) FROM batches") == [(310,)]
    assert [(alert.id, alert.end_s, alert.unobserved) for alert in site.list_stored_alerts()] == [
        (alert["id"], alert["end_s"], False) for alert in expected_contents["alerts"]
    ]


def test_migration_adds_operator_actions_and_frame_size_to_alerts(site_directory):
    with closing(store.connect_database(site_directory / "data")) as database:
        logged_actions = [
            (row["alert"], row["who"], row["action"]) for row in history.query_operator_actions(database, limit=-1)
        ]
        alerts = list(history.query_alerts(database, history.HistoryFilter()))
    alert_actions = [(alert.id, action.who, action.action) for alert in alerts for action in alert.acts]
    assert sorted(alert_actions) == sorted(row for row in logged_actions if row[0]) != []
    assert {alert.size for alert in alerts} == {(640, 360)}


def test_site_keys_match_the_node_key_file(site_directory):
    assert load_or_create_site_keys(site_directory / "data", 7600).node == read_keys(
        site_directory / "node.key", NodeKey
    )


def test_failed_migration_is_rolled_back(site_directory, monkeypatch):
    original_dump = dump_database(site_directory)
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "DELETE FROM alerts; SELECT no_such_column"])
    monkeypatch.setattr(schema, "SCHEMA_VERSION", schema.SCHEMA_VERSION + 1)
    monkeypatch.setattr(store, "SCHEMA_VERSION", schema.SCHEMA_VERSION)  # `store` imports the constant by name.
    with pytest.raises(CrowdwatchError, match="left as it is"):
        store.connect_database(site_directory / "data")
    assert dump_database(site_directory) == original_dump


def test_models_of_another_vector_space_version_are_rejected(site_directory, settings):
    with closing(store.connect_database(site_directory / "data")) as database, database:
        database.execute("UPDATE spaces SET version = 99 WHERE model = 'site'")
    with pytest.raises(CrowdwatchError, match="vector spaces"):
        SiteSimulation(site_directory, settings)


def test_scene_checkpoint_loads_all_arrays():
    directory = RELEASED / "49f2b63" / "data" / "spool"
    (path,) = directory.glob("*.npz")
    with np.load(path) as archive:
        loaded_arrays, is_recent = SceneCheckpoint(directory, "gate").load_state(float(archive["saved_s"]))
        assert is_recent
        for array, key in zip(loaded_arrays, ("empty", "people", "strides"), strict=True):
            assert array.size > 0
            np.testing.assert_array_equal(array, archive[key])
