"""Durability, secure deletion and corruption errors of the store."""

import random
import sqlite3
from contextlib import closing

import pytest

from common.protocol.messages import SnapshotReply, pack_message, unpack_message
from common.runtime.errors import CrowdwatchError
from coordinator.storage import store
from tests.support.inputs import make_standing_path, make_walking_paths, run_crowdwatch
from tests.support.simulation import SiteSimulation, generate_observations


def test_batches_beyond_the_write_buffer_are_evaluated_immediately_and_stored_later(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_PENDING_BULK_KB", 30)
    site = SiteSimulation(tmp_path)
    site.store.database.execute(f"PRAGMA max_page_count = {site.query_store('PRAGMA page_count')[0][0]}")
    site.replay_observations(generate_observations([*make_walking_paths(50), make_standing_path(130, 90)], 200))
    assert [alert.kind for alert in site.service.get_active_alerts()] == ["standing"]
    assert len(site.window.spool.pending_batches) + site.query_store("SELECT count(*) FROM batches")[0][0] == 200
    site.store.database.execute("PRAGMA max_page_count = 1000000")
    site.drain_spool()
    sequence_numbers = [
        unpack_message(data).sequence_number for (data,) in site.query_store("SELECT data FROM batches ORDER BY id")
    ]
    assert sequence_numbers == list(range(1, 201))


def test_reader_does_not_block_writes_to_a_restored_backup(tmp_path):
    (tmp_path / "restored" / "data").mkdir(parents=True)
    backup_path = tmp_path / "restored" / "data" / store.DATABASE_FILE_NAME
    SiteSimulation(tmp_path).store.database.execute("VACUUM INTO ?", [str(backup_path)])
    site = SiteSimulation(tmp_path / "restored")
    with store.open_database(site.site.data_dir) as reader:
        store.begin_read_transaction(reader)
        reader.execute("SELECT * FROM batches").fetchall()
        site.replay_observations(generate_observations(make_walking_paths(1), 2))
        assert (site.store.error_message, site.query_store("SELECT count(*) FROM batches")) == (None, [(2,)])


def test_deleted_snapshot_is_erased_from_all_database_files(tmp_path):
    site = SiteSimulation(tmp_path, "retention.alert_days = 1")
    jpeg = random.Random(0).randbytes(50_000)
    for observation in generate_observations([make_standing_path(5, 35)], 60):
        site.advance_one_second(observation)
        site.service.receive_message(b"route", pack_message(SnapshotReply("gate", site.elapsed_s, jpeg)), site.now)

    def count_stored_fragments():
        content = b"".join(path.read_bytes() for path in site.site.data_dir.glob(f"{store.DATABASE_FILE_NAME}*"))
        return sum(jpeg[offset : offset + 100] in content for offset in range(0, len(jpeg), 1000))

    assert count_stored_fragments() > 45
    site.elapsed_s += 90_000
    site.advance_one_second()
    assert (site.list_stored_alerts("standing"), count_stored_fragments()) == ([], 0)


@pytest.mark.parametrize("table", ["alerts", "batches", "models", "cameras"])
def test_zeroed_page_raises_an_error_with_recovery_advice(tmp_path, table):
    site = SiteSimulation(tmp_path)
    path = tmp_path / "data" / store.DATABASE_FILE_NAME
    site.replay_observations(generate_observations([make_standing_path(5, 60)], 50))
    site.store.database.close()
    with closing(sqlite3.connect(path)) as database:
        (page_number,) = database.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", [table]).fetchone()
    with path.open("r+b") as file:
        file.seek(4096 * (page_number - 1))
        file.write(bytes(4096))
    with pytest.raises(CrowdwatchError, match=r"malformed.*Restore a backup"):
        site.restart_coordinator()
    if table == "alerts":
        process = run_crowdwatch("alerts", tmp_path / "site.toml")
        assert process.returncode == 1
        assert process.stderr.count("\n") == 1
        assert "Restore a backup" in process.stderr
