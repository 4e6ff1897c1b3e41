-- Addresses and their heartbeats. Nothing here waits for another transaction, except
-- that post_wake may wait for a heartbeat or a sweep.

CREATE FUNCTION {schema}.address_life() RETURNS interval
LANGUAGE sql IMMUTABLE AS $$
    SELECT interval '3 seconds'
$$;

-- An address that has been silent for this long is forgotten.
CREATE FUNCTION {schema}.address_memory() RETURNS interval
LANGUAGE sql IMMUTABLE AS $$
    SELECT interval '2 minutes'
$$;

-- If no address is heard for longer than this, the server may have been paused.
CREATE FUNCTION {schema}.silence() RETURNS interval
LANGUAGE sql IMMUTABLE AS $$
    SELECT interval '1.5 seconds'
$$;

-- Returns one row. Its heard is '-infinity' if the address is unknown or forgotten,
-- and its epoch is null if the address has no row.
CREATE FUNCTION {schema}.address(c text, t timestamptz) RETURNS TABLE (heard timestamptz, beat bigint, epoch bigint)
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN max(a.heard) > t - {schema}.address_memory() THEN max(a.heard) ELSE '-infinity' END, max(a.beat), max(a.epoch)
    FROM {schema}.addresses a WHERE a.channel = c
$$;

-- Raises an address's columns to at least these values.
CREATE FUNCTION {schema}.raise_address(c text, new_heard timestamptz, new_beat bigint, new_epoch bigint, t timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- A row outlasts the address's memory, so its epoch is read before it is swept.
    keep CONSTANT interval := 2 * address_memory();
    unlocked tid;
BEGIN
    SELECT ctid INTO unlocked FROM addresses WHERE channel = c LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE addresses SET heard = greatest(heard, new_heard), beat = greatest(beat, new_beat), epoch = greatest(epoch, new_epoch),
            sweep_at = CASE WHEN sweep_at < t + keep THEN t + 2 * keep ELSE sweep_at END
        WHERE ctid = unlocked;
    ELSE
        INSERT INTO addresses (channel, heard, beat, epoch, sweep_at) VALUES (c, new_heard, new_beat, new_epoch, t + 2 * keep);
    END IF;
END $$;

-- Epochs follow the real clock, so none is repeated after a crash has emptied the table.
CREATE FUNCTION {schema}.epoch_after(previous bigint) RETURNS bigint
LANGUAGE sql AS $$
    SELECT greatest({schema}.clock_micros(), previous + 1)
$$;

-- Tells an address that it has lost a place. The caller has locked that place's key, so
-- the new epoch is larger than any that the place was answered with. A heartbeat that
-- runs meanwhile cannot lower it again.
CREATE FUNCTION {schema}.change_epoch(c text, t timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM raise_address(c, '-infinity', 0, epoch_after(a.epoch), t) FROM address(c, t) a WHERE a.epoch IS NOT NULL;
END $$;

-- Notes a heartbeat, or a request that counts as one, and returns the address's epoch.
CREATE FUNCTION {schema}.hear(c text, own_beat bigint, t timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    a record;
BEGIN
    -- Whoever has this lock is writing nearly the same time, so the others need not.
    IF pg_try_advisory_xact_lock(x'6c6f636b'::integer, 'pulse'::regclass::oid::integer) THEN
        UPDATE pulse SET heard = t,
            silence_began = CASE WHEN heard < t - silence() THEN heard ELSE silence_began END,
            grace_ends = CASE WHEN heard < t - silence() THEN t + address_life() ELSE grace_ends END
        WHERE only_row;
        IF NOT FOUND THEN
            INSERT INTO pulse (heard, silence_began, grace_ends) VALUES (t, '-infinity', t + address_life());
        END IF;
    END IF;

    SELECT * INTO a FROM address(c, t);
    IF a.heard = '-infinity' THEN
        a.epoch := epoch_after(a.epoch);
        DELETE FROM addresses WHERE ctid = ANY (ARRAY(SELECT ctid FROM addresses WHERE channel = c FOR UPDATE SKIP LOCKED));
        DELETE FROM wakeups WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM wakeups WHERE channel = c LIMIT step_size() FOR UPDATE SKIP LOCKED));
    END IF;
    PERFORM raise_address(c, t, coalesce(own_beat, 0), a.epoch, t);
    RETURN a.epoch;
END $$;

-- Returns the time since which an address must have been heard to be spared, because
-- a pause of the server may be why it has lapsed. Only one that was keeping up when
-- the silence began is spared. After a crash that is any address, known or not.
CREATE FUNCTION {schema}.spared_since(t timestamptz, even_in_silence boolean) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    p {schema}.pulse;
BEGIN
    SELECT * INTO p FROM pulse WHERE only_row;
    p.heard := coalesce(p.heard, '-infinity');
    RETURN CASE
        WHEN p.heard < t - silence() THEN CASE WHEN even_in_silence THEN p.heard - silence() ELSE 'infinity' END
        WHEN t < p.grace_ends THEN p.silence_began - silence()
        ELSE 'infinity'
    END;
END $$;

-- Tells a waiter to ask again: by a notification, and in its client's heartbeats.
CREATE FUNCTION {schema}.post_wake(w {schema}.waiters, t timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    a record;
    payload text;
BEGIN
    SELECT * INTO a FROM address(w.channel, t);
    IF a.heard = '-infinity' THEN
        -- A heartbeat that has yet to commit may have come just in time to keep its epoch.
        PERFORM change_epoch(w.channel, t);
        RETURN;
    END IF;
    payload := w.wake || ' ' || a.beat;
    IF a.beat > 0 THEN
        INSERT INTO wakeups (token_hash, channel, attempt, posted, payload, key) VALUES (w.token_hash, w.channel, w.attempt, t, payload, w.key)
        ON CONFLICT (token_hash, channel) DO UPDATE SET attempt = excluded.attempt, payload = excluded.payload;
    END IF;
    PERFORM pg_notify(w.channel, payload);
END $$;

-- Answers a waiting client's heartbeat: {channel, beat, received}. The reply also says
-- whether any key is due. A wake-up stays until it is reported as received, so one
-- that commits meanwhile is in the next reply.
CREATE FUNCTION {schema}.do_heartbeat(heartbeat jsonb, t timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    max_wakes CONSTANT integer := 1024;
    max_bytes CONSTANT integer := 1 << 20;
    c text := heartbeat ->> 'channel';
    epoch bigint := hear(c, (heartbeat ->> 'beat')::bigint, t);
    w record;
    wakes jsonb[] := '{}';
    size bigint := 0;
    more boolean := false;
BEGIN
    IF heartbeat ? 'received' THEN
        DELETE FROM wakeups WHERE ctid = ANY (ARRAY(
            SELECT own.ctid FROM jsonb_to_recordset(heartbeat -> 'received') r (token_hash bytea, attempt bigint), LATERAL (
                SELECT ctid FROM wakeups WHERE token_hash = r.token_hash AND (channel = c AND attempt <= r.attempt) IS TRUE
                FOR UPDATE SKIP LOCKED
            ) own));
    END IF;
    FOR w IN SELECT payload, key FROM wakeups WHERE channel = c ORDER BY position LOOP
        more := cardinality(wakes) = max_wakes OR size > max_bytes;
        EXIT WHEN more;
        wakes := array_append(wakes, to_jsonb(w));
        size := size + length(w.key);
    END LOOP;
    RETURN jsonb_build_object('outcome', 'ok', 'epoch', epoch, 'wakes', wakes, 'more', more,
        'due', (SELECT due <= t FROM queues ORDER BY queues.due LIMIT 1));
END $$;
