-- An application may write the record of Once in a transaction of its own.
--
-- That transaction may stay open for long, so it locks nothing that a request waits for.
-- It guards the lease and adds a recording. Whichever request next looks at the key
-- publishes the recording: it copies it to records, under the key's lock.
--
-- The guard keeps the lease's row until the transaction ends. So a request that looks for
-- recordings after that row has gone finds every one that will ever commit.

-- No two rows have the same key, so adding one never waits. A row stays for as long as its
-- lease does, to keep that lease's release from changing the record.
CREATE TABLE {schema}.recordings (
    position   bigint GENERATED ALWAYS AS IDENTITY, -- of a lease's recordings, the last counts
    fence      bigint NOT NULL,
    expires    timestamptz NOT NULL, -- of the record
    sweep_at   timestamptz NOT NULL,
    published  boolean NOT NULL DEFAULT false,
    key_hash   bytea NOT NULL,
    token_hash bytea NOT NULL,
    key        bytea NOT NULL,
    value      bytea,
    PRIMARY KEY (key_hash, position)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX recordings_sweep_at ON {schema}.recordings (sweep_at);

-- How long a recording stays at least, for a release that is sent again.
CREATE FUNCTION {schema}.recording_life() RETURNS interval
LANGUAGE sql IMMUTABLE AS $$
    SELECT interval '30 seconds'
$$;

-- In records and recordings, the 16 bytes of token_hash are followed by the fingerprint if
-- there is one. So a client of version 1 that replaces a record replaces its fingerprint too.
CREATE FUNCTION {schema}.writer_of(token_hash bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE AS $$
    SELECT substr(token_hash, 1, 16)
$$;

CREATE FUNCTION {schema}.fingerprint_of(token_hash bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE AS $$
    SELECT substr(token_hash, 17)
$$;

-- Locks the row of a lease that is in force, and reports whether there is one.
--
-- Above read committed, the transaction sees no renewal since its snapshot. So there the lease
-- need only have been in force when the transaction began, or work that takes longer than the
-- TTL could not be recorded at its end. That is safe, because it is the row's lock that keeps
-- others out, whatever the time.
CREATE OR REPLACE FUNCTION {schema}.guard(k bytea, token bytea, own_fence bigint, idle_ms integer) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = {schema}, pg_temp
SET jit = off
SET enable_seqscan = off
AS $$
DECLARE
    own_limit CONSTANT interval := nullif(current_setting('idle_in_transaction_session_timeout')::interval, '0');
    as_at CONSTANT timestamptz := CASE
        WHEN current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN transaction_timestamp() END;
BEGIN
    BEGIN
        -- The weakest row lock: it stops a delete, and lets renewals pass.
        PERFORM FROM leases l
        WHERE key_hash = k AND token_hash = token AND in_force(l, nullif(own_fence, 0), coalesce(as_at, clock_timestamp()))
        FOR KEY SHARE;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
    EXCEPTION WHEN serialization_failure THEN
        -- The lease has gone since the snapshot. If instead the transaction was
        -- doomed by conflicts of its own, reading fails again and says so.
        PERFORM FROM leases WHERE key_hash = k AND token_hash = token;
        RETURN false;
    END;
    IF own_limit IS NULL OR own_limit > idle_ms * interval '1 millisecond' THEN
        PERFORM set_config('idle_in_transaction_session_timeout', idle_ms::text, true);
    END IF;
    RETURN true;
END $$;

-- Guards a lease as guard does, and adds a recording if the lease is in force.
--
-- A role needs no grant for this function beyond the one for guard: every role may call it,
-- and it refuses those that may not call guard.
CREATE FUNCTION {schema}.add_recording(
    k bytea, token bytea, own_fence bigint, idle_ms integer, remember bigint, result bytea, fingerprint bytea
) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = {schema}, pg_temp
SET jit = off
SET enable_seqscan = off
AS $$
DECLARE
    caller CONSTANT name := coalesce(nullif(current_setting('role'), 'none'), session_user);
    t CONSTANT timestamptz := clock();
BEGIN
    IF NOT has_function_privilege(caller, 'guard(bytea, bytea, bigint, integer)', 'EXECUTE') THEN
        RAISE insufficient_privilege USING MESSAGE = 'permission denied for function guard';
    END IF;
    IF NOT guard(k, token, own_fence, idle_ms) THEN
        RETURN false;
    END IF;
    INSERT INTO recordings (key_hash, key, token_hash, fence, expires, sweep_at, value)
    SELECT k, key, token || coalesce(fingerprint, ''), fence, t + span(remember), t + recording_life(), result
    FROM leases WHERE key_hash = k AND token_hash = token;
    -- Others act on a record as soon as they see it, so a crash must not undo it.
    IF current_setting('synchronous_commit') <> 'remote_apply' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN true;
END $$;
GRANT EXECUTE ON FUNCTION {schema}.add_recording TO PUBLIC;

-- Makes a token's last recording the key's record. One that has lapsed ends at t instead,
-- so that the sweep leaves it for the waiters that it is about to dismiss.
CREATE FUNCTION {schema}.copy_recording(k bytea, token bytea, t timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO records (key_hash, key, token_hash, fence, expires, value)
    SELECT k, key, token_hash, fence, greatest(expires, t), value FROM recordings
    WHERE key_hash = k AND writer_of(token_hash) = writer_of(token) ORDER BY position DESC LIMIT 1
    ON CONFLICT (key_hash) DO UPDATE
    SET key = excluded.key, token_hash = excluded.token_hash, fence = excluded.fence, expires = excluded.expires, value = excluded.value;
END $$;

-- Publishes what has committed for a key, and reports whether there was anything. The record
-- finds the waiters that are in the queue, and the key is due so that they are dismissed.
CREATE FUNCTION {schema}.publish(k bytea, t timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    token bytea;
BEGIN
    -- Most keys have none, and reading costs less than an update that finds nothing.
    IF NOT EXISTS (SELECT FROM recordings WHERE key_hash = k AND NOT published) THEN
        RETURN false;
    END IF;
    WITH fresh AS (UPDATE recordings SET published = true WHERE key_hash = k AND NOT published RETURNING position, token_hash)
    SELECT token_hash INTO token FROM fresh WHERE position = (SELECT max(position) FROM fresh);
    PERFORM copy_recording(k, token, t), announce(k);
    UPDATE queues SET due = least(due, t),
        dismiss_to = (SELECT position FROM waiters WHERE key_hash = k AND once ORDER BY position DESC LIMIT 1)
    WHERE key_hash = k;
    RETURN true;
END $$;

-- Deletes a bounded number of the recordings whose leases have gone, after it has published
-- them. It reports whether there may be more.
CREATE FUNCTION {schema}.sweep_recordings(t timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    max_keys CONSTANT integer := 64;
    k bytea;
    swept integer := 0;
BEGIN
    FOREACH k IN ARRAY ARRAY(SELECT key_hash FROM recordings WHERE sweep_at < t ORDER BY sweep_at LIMIT max_keys) LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(key_lock(k));
        swept := swept + 1;
        PERFORM publish(k, t);
        DELETE FROM recordings r WHERE key_hash = k AND (published AND sweep_at < t) IS TRUE
            AND (SELECT true FROM leases WHERE key_hash = k AND token_hash = writer_of(r.token_hash)) IS NULL;
        UPDATE recordings SET sweep_at = t + recording_life() WHERE key_hash = k AND (sweep_at < t) IS TRUE;
    END LOOP;
    RETURN swept > max_keys / 2;
END $$;
