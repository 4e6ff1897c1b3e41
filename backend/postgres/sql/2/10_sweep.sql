-- Deletes a bounded part of what has lapsed under names that nobody asks for again, and
-- says whether there is more. It runs in a transaction of its own, and skips whatever
-- others have locked.
CREATE FUNCTION {schema}.do_sweep(t timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    max_rows CONSTANT integer := 1000;
    max_keys CONSTANT integer := 64;
    stop_at CONSTANT timestamptz := t + interval '50 milliseconds';
    -- By then an address has been swept, and so has a place if a client of version 1 runs.
    abandoned CONSTANT timestamptz := t - interval '10 minutes';
    most_rows bigint;
    due_leases tid[];
    k bytea;
    cleared bytea[] := '{}';
    more boolean;
BEGIN
    -- Every client sweeps, and one at a time is enough.
    IF NOT pg_try_advisory_xact_lock(x'6c6f636b'::integer, 'leases'::regclass::oid::integer) THEN
        RETURN '{"outcome": "ok"}';
    END IF;
    more := sweep_recordings(t);
    WITH tombstone AS (
        DELETE FROM tombstones WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tombstones WHERE expires < t LIMIT max_rows FOR UPDATE SKIP LOCKED)) RETURNING 1
    ), dismissed AS (
        DELETE FROM dismissed_waiters WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM dismissed_waiters WHERE expires < t LIMIT max_rows FOR UPDATE SKIP LOCKED)) RETURNING 1
    ), done AS (
        DELETE FROM records WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM records WHERE expires < t - dismissal_life() LIMIT max_rows FOR UPDATE SKIP LOCKED)) RETURNING 1
    ), watch AS (
        DELETE FROM watches WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM watches WHERE expires < t LIMIT max_rows FOR UPDATE SKIP LOCKED)) RETURNING 1
    ), forgotten AS (
        DELETE FROM addresses WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM addresses WHERE sweep_at < t LIMIT max_rows FOR UPDATE SKIP LOCKED)) RETURNING 1
    ), wakeup AS (
        DELETE FROM wakeups WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM wakeups w WHERE posted < abandoned AND (SELECT epoch FROM address(w.channel, t)) IS NULL
            LIMIT max_rows FOR UPDATE SKIP LOCKED)) RETURNING 1
    ), old_dismissal AS (
        DELETE FROM dismissals WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM dismissals WHERE expires < t LIMIT max_rows FOR UPDATE SKIP LOCKED)) RETURNING 1
    ), old_place AS (
        DELETE FROM places WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM places WHERE sweep_at < abandoned AND expires < abandoned LIMIT max_rows FOR UPDATE SKIP LOCKED)) RETURNING 1
    )
    SELECT greatest((SELECT count(*) FROM tombstone), (SELECT count(*) FROM dismissed), (SELECT count(*) FROM done),
        (SELECT count(*) FROM watch), (SELECT count(*) FROM forgotten), (SELECT count(*) FROM wakeup),
        (SELECT count(*) FROM old_dismissal), (SELECT count(*) FROM old_place)) INTO most_rows;

    -- Leases and queues are deleted only under their key's lock, and begin_step clears both.
    due_leases := ARRAY(SELECT ctid FROM leases WHERE sweep_at < t LIMIT max_rows);
    FOR k IN
        SELECT key_hash FROM leases WHERE ctid = ANY (due_leases) AND expires <= t
        UNION (SELECT key_hash FROM queues WHERE due <= t - address_memory() LIMIT max_keys)
        LIMIT max_keys
    LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(key_lock(k));
        more := true;
        IF NOT (begin_step(k, t, 0)).unfinished THEN
            cleared := array_append(cleared, k);
        END IF;
        EXIT WHEN clock() > stop_at;
    END LOOP;
    -- What is left is in force, or is kept by a guard.
    UPDATE leases SET sweep_at = greatest(expires, t) + interval '30 seconds' WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM leases WHERE ctid = ANY (due_leases) AND (expires > t OR key_hash = ANY (cleared)) FOR NO KEY UPDATE SKIP LOCKED));
    RETURN jsonb_build_object('outcome', 'ok', 'more', more OR FOUND AND cardinality(due_leases) = max_rows OR most_rows = max_rows);
END $$;
