-- The lock delay. A standby that was promoted may lack the latest leases, so it
-- makes no new grant until their holders have had time to stop.
--
-- This migration locks no existing table, so it holds up no request.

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

-- Reports whether the running request is under a lock delay. The setting is made
-- by apply, and ends with the transaction.
CREATE FUNCTION {schema}.delayed() RETURNS boolean
LANGUAGE sql AS $$
    SELECT current_setting('locker.delayed', true) IS NOT DISTINCT FROM 'true'
$$;

-- Every new lease or claim, except those of acquire_all, needs admits to agree.
-- Under a delay every key thus looks taken, and its queue stays as it is.
ALTER FUNCTION {schema}.admits RENAME TO has_room;
CREATE FUNCTION {schema}.admits(k bytea, want {schema}.mode, own_limit bigint, own_weight bigint, resizable boolean, t timestamptz)
RETURNS boolean LANGUAGE sql AS $$
    SELECT NOT {schema}.delayed() AND {schema}.has_room(k, want, own_limit, own_weight, resizable, t)
$$;

-- A waiter under a delay may find a claim: one from before the failover, or from a
-- client with a shorter delay. It keeps the claim as its place, and is not granted
-- the key yet.
ALTER FUNCTION {schema}.grant_again RENAME TO confirm_grant;
CREATE FUNCTION {schema}.grant_again(r {schema}.request, t timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    IF delayed() THEN
        UPDATE leases SET expires = t + place_life()
        WHERE key_hash = r.key_hash AND token_hash = r.token_hash AND state = 'claimed';
        IF FOUND THEN
            RETURN '{"outcome": "busy", "delayed": true, "claimed": true}';
        END IF;
    END IF;
    RETURN confirm_grant(r, t);
END $$;

-- apply works with its owner's rights, so what is new must belong to that role
-- even if another runs this migration.
DO $$
DECLARE
    owner regrole := (SELECT proowner FROM pg_catalog.pg_proc WHERE oid = '{schema}.apply'::regproc);
    object text;
BEGIN
    FOREACH object IN ARRAY ARRAY[
        'TABLE {schema}.marker', 'FUNCTION {schema}.timeline', 'FUNCTION {schema}.check_marker',
        'FUNCTION {schema}.delayed', 'FUNCTION {schema}.admits', 'FUNCTION {schema}.grant_again'
    ] LOOP
        EXECUTE format('ALTER %s OWNER TO %s', object, owner);
    END LOOP;
END $$;
