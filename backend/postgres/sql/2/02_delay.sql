-- The lock delay. A standby that was promoted may lack the latest leases, so it
-- makes no new grant until their holders have had time to stop.

-- The marker: one row, which says when the server was last seen to have changed.
--
-- A promotion gives a server a higher timeline than any whose changes it has
-- replayed. So whichever marker it inherits has another timeline than its own,
-- even if the latest marker was lost with the latest leases.
CREATE TABLE {schema}.marker (
    -- Names this change to clients, and is larger than that of the one before.
    -- The timeline would not do, since two standbys can take the same one.
    epoch    bigint NOT NULL,
    seen_at  timestamptz NOT NULL, -- when the delay began, or '-infinity' in a new schema
    timeline text,
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
);

-- Returns the timeline that the server writes, or null if the server will not
-- tell. The name of any WAL file starts with it from the moment of promotion,
-- whereas pg_control_checkpoint shows it only after the next checkpoint.
CREATE FUNCTION {schema}.timeline() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    -- A session may cache this value. A primary keeps its timeline until it stops.
    RETURN left(pg_walfile_name('0/1'), 8);
EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state OR undefined_function THEN
    RETURN NULL;
END $$;

INSERT INTO {schema}.marker (epoch, seen_at, timeline) VALUES ({schema}.clock_micros(), '-infinity', {schema}.timeline());

-- Returns the marker, and first replaces it if it is out of date. The argument is
-- the largest epoch that the client has seen on any server.
CREATE FUNCTION {schema}.check_marker(known_epoch bigint, OUT m {schema}.marker, OUT was_stale boolean)
LANGUAGE plpgsql AS $$
DECLARE
    own_timeline text := timeline();
BEGIN
    IF own_timeline IS NULL THEN
        RAISE SQLSTATE 'LK001' USING MESSAGE = 'the lock delay needs pg_walfile_name, which the owner of the schema cannot call';
    END IF;
    SELECT * INTO m FROM marker WHERE only_row;
    was_stale := (
        m.timeline = own_timeline
        -- If not, the client has used a later server, and this is a former primary.
        AND m.epoch >= known_epoch
        -- If not, the clock has stepped back, and the delay would last that much longer.
        AND m.seen_at <= clock_timestamp()
    ) IS NOT TRUE;
    IF was_stale THEN
        -- Of the clients that find the same stale marker, only the first replaces it.
        INSERT INTO marker (epoch, seen_at, timeline)
        VALUES (greatest(clock_micros(), m.epoch + 1, known_epoch + 1), clock_timestamp(), own_timeline)
        ON CONFLICT (only_row) DO UPDATE SET epoch = excluded.epoch, seen_at = excluded.seen_at, timeline = excluded.timeline
        WHERE marker.epoch = m.epoch;
        SELECT * INTO m FROM marker WHERE only_row;
    END IF;
END $$;
