-- Version 1 of the schema, for SQLite. Times are microseconds since 1970, by the machine's
-- clock. The columns named state and data are the client's own encoding.

-- One row, for what all keys share.
CREATE TABLE IF NOT EXISTS locker_state (
    id             INTEGER PRIMARY KEY,
    schema_version INTEGER NOT NULL,
    fence          INTEGER NOT NULL DEFAULT 0, -- the largest version of any key whose row was deleted
    silence_began  INTEGER NOT NULL DEFAULT 0, -- the latest time when no waiting client was heard
    grace_ends     INTEGER NOT NULL DEFAULT 0
);

-- A key, by its SHA-256. A commit changes the key and its entries only if the version is
-- still the one that its client loaded.
CREATE TABLE IF NOT EXISTS locker_keys (
    hash      BLOB PRIMARY KEY,
    version   INTEGER NOT NULL, -- no less than the key's last fence
    waiting   INTEGER NOT NULL, -- it has a queue
    due       INTEGER NOT NULL, -- when some client is to advance or sweep it
    small     INTEGER NOT NULL, -- it has entries, and so few that a load reads them all
    booked    INTEGER NOT NULL DEFAULT 0, -- the end of the last slot that a client has booked, after losing to others
    state     BLOB NOT NULL,
    name      BLOB NOT NULL
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS locker_keys_by_due ON locker_keys (waiting, due);

-- The parts of a key: 1 is a lease, 2 a place in its queue, 3 a tombstone, 4 a waiter that a
-- record of Once has found, and 5 that record's value.
CREATE TABLE IF NOT EXISTS locker_entries (
    hash     BLOB NOT NULL,
    kind     INTEGER NOT NULL,
    token    TEXT NOT NULL,
    pos      INTEGER NOT NULL, -- a place's position, or else the entry's end
    fence    INTEGER NOT NULL, -- of a lease that can be renewed, or 0
    address  TEXT,             -- of a place's client
    data     BLOB,
    -- The end, the value and the fingerprint of the record that a transaction wrote under a lease.
    recorded    INTEGER NOT NULL DEFAULT 0,
    value       BLOB,
    fingerprint TEXT,
    PRIMARY KEY (hash, kind, token)
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS locker_entries_by_pos ON locker_entries (hash, kind, pos);

-- The clients that wait.
CREATE TABLE IF NOT EXISTS locker_addresses (
    address TEXT PRIMARY KEY,
    heard   INTEGER NOT NULL,
    beat    INTEGER NOT NULL,
    epoch   INTEGER NOT NULL
) WITHOUT ROWID;

-- Their wake-ups, until they report them as received. The address * has the notices of breaks.
CREATE TABLE IF NOT EXISTS locker_mail (
    address TEXT NOT NULL,
    token   TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    beat    INTEGER NOT NULL,
    posted  INTEGER NOT NULL,
    name    BLOB NOT NULL, -- of the key
    PRIMARY KEY (address, token)
) WITHOUT ROWID;

INSERT OR IGNORE INTO locker_state (id, schema_version) VALUES (1, 1);
