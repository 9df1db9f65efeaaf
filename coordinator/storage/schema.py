"""The database schema. New and old databases reach the current version through the same migrations."""

import sqlite3

MIGRATIONS = [  # Migration N produces schema version N. A released migration never changes.
    """
    CREATE TABLE cameras (
        name TEXT PRIMARY KEY, incarnation INTEGER, sequence INTEGER, sighted_s REAL, width INTEGER, height INTEGER);
    CREATE TABLE batches (id INTEGER PRIMARY KEY AUTOINCREMENT, camera TEXT, until_s REAL, data BLOB);
    CREATE INDEX batches_by_camera ON batches (camera);
    CREATE TABLE models (phase TEXT, camera TEXT, model TEXT, clusters BLOB, PRIMARY KEY (phase, camera, model));
    CREATE TABLE snapshots (after_batch INTEGER, at_s REAL, phase TEXT, camera TEXT, model TEXT, clusters BLOB);
    CREATE TABLE alerts (
        id TEXT PRIMARY KEY, camera TEXT, kind TEXT, raised_s REAL, live INTEGER, held INTEGER, data TEXT);
    CREATE INDEX alerts_by_time ON alerts (raised_s, kind, camera);
    CREATE INDEX live_alerts ON alerts (live) WHERE live;
    CREATE TABLE pictures (alert TEXT PRIMARY KEY, jpeg BLOB);
    CREATE TABLE normals (alert TEXT PRIMARY KEY, camera TEXT, kind TEXT, phase TEXT, x REAL, y REAL);
    CREATE TABLE actions (at_s REAL, who TEXT, action TEXT, alert TEXT, detail TEXT);
    CREATE INDEX actions_by_time ON actions (at_s);
    CREATE TABLE blind (camera TEXT, start_s REAL, end_s REAL, cause TEXT, PRIMARY KEY (camera, start_s));
    CREATE TABLE head_counts (at_s INTEGER, camera TEXT, people INTEGER, PRIMARY KEY (at_s, camera)) WITHOUT ROWID;
    CREATE TABLE phases (at_s REAL PRIMARY KEY, phase TEXT);
    CREATE TABLE outbox (channel TEXT, event TEXT, at_s REAL, body TEXT, PRIMARY KEY (channel, event));
    """,
    """
    CREATE TABLE spaces (model TEXT PRIMARY KEY, version INTEGER);
    INSERT INTO spaces VALUES ('waits', 1), ('flows', 1), ('site', 1), ('surges', 1), ('people', 1);
    CREATE TABLE measures (
        at_s INTEGER, camera TEXT, place TEXT, phase TEXT, seconds INTEGER, people REAL, peak_people REAL,
        density_per_m2 REAL, peak_per_m2 REAL, speed_mps REAL, crossed_in INTEGER, crossed_out INTEGER,
        peak_flow_per_m_min REAL, peak_wait_s REAL, estimated_s INTEGER,
        a_s INTEGER, b_s INTEGER, c_s INTEGER, d_s INTEGER, e_s INTEGER, f_s INTEGER,
        PRIMARY KEY (at_s, camera, place)) WITHOUT ROWID;
    CREATE TABLE site_people (at_s INTEGER PRIMARY KEY, people INTEGER, cameras INTEGER);
    CREATE TABLE heat (
        at_s INTEGER, camera TEXT, phase TEXT, width INTEGER, height INTEGER, seconds INTEGER, person_s BLOB,
        PRIMARY KEY (at_s, camera, phase)) WITHOUT ROWID;
    CREATE TABLE measured (camera TEXT PRIMARY KEY, until_s INTEGER);
    ALTER TABLE cameras ADD COLUMN stored_incarnation INTEGER;
    ALTER TABLE cameras ADD COLUMN stored_sequence INTEGER;
    ALTER TABLE cameras ADD COLUMN until_s REAL;
    UPDATE cameras SET stored_incarnation = incarnation, stored_sequence = sequence, until_s = max(
        sighted_s, coalesce((SELECT until_s FROM batches WHERE camera = name ORDER BY id DESC LIMIT 1), 0));
    """,
    """
    CREATE TABLE sessions (digest TEXT PRIMARY KEY);
    CREATE TABLE evidence (alert TEXT PRIMARY KEY, data BLOB);
    CREATE INDEX actions_by_alert ON actions (alert);
    UPDATE alerts SET data = json_set(data, '$.acts', json((
        SELECT json_group_array(json_object('at_s', at_s, 'who', who, 'action', action))
        FROM (SELECT * FROM actions WHERE alert = alerts.id AND action != 'test' ORDER BY at_s))))
        WHERE id IN (SELECT alert FROM actions);
    DROP INDEX actions_by_alert;
    UPDATE alerts SET data = json_set(data, '$.size', json_array(width, height))
        FROM cameras WHERE name = camera AND width;
    ALTER TABLE alerts ADD COLUMN until_s REAL AS (max(raised_s, coalesce(json_extract(data, '$.end_s'), 1e99)));
    DROP INDEX alerts_by_time;
    CREATE INDEX alerts_by_time ON alerts (raised_s, kind, camera, until_s);
    CREATE INDEX held_alerts ON alerts (held) WHERE held;
    """,
]
SCHEMA_VERSION = len(MIGRATIONS)


def get_schema_version(database: sqlite3.Connection) -> int:
    """Return the number of migrations that have been applied to `database`."""
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def migrate_schema(database: sqlite3.Connection) -> None:
    """Apply all pending migrations in one transaction, so that a failure leaves `database` unchanged."""
    with database:
        database.execute("BEGIN IMMEDIATE")  # Lock before reading the version: another process may be migrating too.
        for migration in MIGRATIONS[get_schema_version(database) :]:
            for statement in migration.split(";"):
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
