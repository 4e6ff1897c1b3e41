-- The functions of version 2 follow the rules of the Go package internal/store/machine,
-- and mostly have its names.
--
-- Clients of version 1 keep their own functions and their own queues. Both versions
-- share the leases, fences, tombstones, records and watches.
--
-- A key can get thousands of waiters or holders before the statistics show them. The planner
-- then expects one row, and may choose a plan that reads them all. So a look-up names every
-- column of each index that it could use, or asks for an order that only the right index
-- has. It finds a first or last row with ORDER BY and LIMIT, never with min or max.

-- The end of this migration fills shares and totals from the leases that exist, so it must
-- not read an old snapshot.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;

-- The keys that have waiters. Only the holder of a key's lock adds or deletes its row.
CREATE TABLE {schema}.queues (
    due        timestamptz NOT NULL, -- when a heartbeat is to have the key advanced
    -- A record of Once has found the waiters up to this position, and has yet to
    -- dismiss some of them.
    dismiss_to bigint,
    -- No waiter is before this position. Look-ups start here, and so skip the index
    -- entries of all those that have left since the last vacuum.
    head       bigint NOT NULL,
    length     integer NOT NULL,
    key_hash   bytea PRIMARY KEY
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX queues_due ON {schema}.queues (due);

-- The places in those queues. A place lives for as long as its address does.
CREATE TABLE {schema}.waiters (
    position   bigint GENERATED ALWAYS AS IDENTITY,
    attempt    bigint NOT NULL,
    joined     timestamptz NOT NULL,
    permits    bigint,
    weight     bigint NOT NULL,
    mode       {schema}.mode NOT NULL,
    resizable  boolean NOT NULL,
    once       boolean NOT NULL,
    key_hash   bytea NOT NULL,
    token_hash bytea PRIMARY KEY,
    channel    text NOT NULL, -- stands for the address, which never reaches the server
    wake       text NOT NULL, -- the token and the attempt, which only its client can read
    key        bytea NOT NULL,
    metadata   bytea
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX waiters_order ON {schema}.waiters (key_hash, position);
CREATE INDEX waiters_once ON {schema}.waiters (key_hash, position) WHERE once;

-- Waiters that a record found in the queue. It answers them even if it has lapsed.
CREATE TABLE {schema}.dismissed_waiters (
    expires    timestamptz NOT NULL,
    key_hash   bytea NOT NULL,
    token_hash bytea NOT NULL,
    PRIMARY KEY (key_hash, token_hash)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX dismissed_waiters_expires ON {schema}.dismissed_waiters (expires);

-- A crash or a promotion empties the next three tables. Every client then gets a new
-- epoch and repeats its requests, which also restores any place that was undone.

-- The clients that wait. A writer that finds an address's row locked adds another, so
-- nobody ever waits here. The largest value of each column is the one that counts.
CREATE UNLOGGED TABLE {schema}.addresses (
    heard    timestamptz NOT NULL,
    beat     bigint NOT NULL,
    epoch    bigint NOT NULL,
    sweep_at timestamptz NOT NULL, -- changes seldom, so that most updates touch no index
    channel  text NOT NULL
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX addresses_channel ON {schema}.addresses (channel);
CREATE INDEX addresses_sweep_at ON {schema}.addresses (sweep_at);

-- The wake-ups that their clients have not reported as received.
CREATE UNLOGGED TABLE {schema}.wakeups (
    position   bigint GENERATED ALWAYS AS IDENTITY,
    attempt    bigint NOT NULL,
    posted     timestamptz NOT NULL,
    token_hash bytea NOT NULL,
    channel    text NOT NULL,
    payload    text NOT NULL, -- as in its notification
    key        bytea NOT NULL,
    PRIMARY KEY (token_hash, channel)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX wakeups_order ON {schema}.wakeups (channel, position);
CREATE INDEX wakeups_posted ON {schema}.wakeups (posted);

-- One row, which says when any address was last heard, and describes the latest
-- silence that has ended.
CREATE UNLOGGED TABLE {schema}.pulse (
    heard         timestamptz NOT NULL,
    silence_began timestamptz NOT NULL,
    grace_ends    timestamptz NOT NULL,
    only_row      boolean PRIMARY KEY DEFAULT true CHECK (only_row)
) WITH (vacuum_truncate = false);

-- The next two tables spare a request from reading all of a key's holders. Triggers on
-- leases keep them right, whichever version's client changes a lease.

-- An index of the leases that are not exclusive. A real one on leases.expires would
-- slow the renewals of exclusive leases too.
CREATE TABLE {schema}.shares (
    fence      bigint NOT NULL,
    expires    timestamptz NOT NULL,
    key_hash   bytea NOT NULL,
    token_hash bytea NOT NULL,
    PRIMARY KEY (key_hash, fence, token_hash)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX shares_expires ON {schema}.shares (key_hash, expires, fence);

-- Sums over those leases, for each limit that they have. A row of zeros is deleted.
CREATE TABLE {schema}.totals (
    permits  bigint NOT NULL, -- 0 for readers
    weight   bigint NOT NULL, -- 0 for readers
    claims   bigint NOT NULL,
    key_hash bytea NOT NULL,
    PRIMARY KEY (key_hash, permits)
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);

-- One operation on a key, at one instant, and what it knows of the key. Functions take
-- a step and return it as they have changed it.
CREATE TYPE {schema}.step AS (
    key_hash     bytea,
    t            timestamptz,
    delay_left   bigint, -- of a lock delay, in microseconds

    -- The holder whose lease ends first. These are null if the key has none.
    mode         {schema}.mode,
    draining     boolean,
    expires      timestamptz,
    token_hash   bytea,
    -- All holders together. These are null where totals has no row.
    permits      bigint, -- the least of their limits
    weight       bigint,
    claims       bigint,

    waiters      integer,
    head         bigint,
    dismiss_to   bigint,
    stored       boolean, -- queues has a row for the key
    -- There was more to do than one step may, so the key is due again at once.
    unfinished   boolean,

    -- Set by schedule, if there are waiters.
    first_waiter bytea,
    until_change interval -- how soon that waiter may get the key with no release
);

-- The rules of this version read the time only here, so that a test can set it.
CREATE FUNCTION {schema}.clock() RETURNS timestamptz
LANGUAGE sql AS $$
    SELECT clock_timestamp()
$$;

-- How many leases or waiters one step may end, serve or dismiss.
CREATE FUNCTION {schema}.step_size() RETURNS integer
LANGUAGE sql IMMUTABLE AS $$
    SELECT 256
$$;
