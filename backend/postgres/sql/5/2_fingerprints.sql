-- In records and recordings, the 16 bytes of token_hash are followed by the fingerprint if
-- there is one. So any version that replaces a record replaces its fingerprint too. A new
-- column would lock the tables, and wait for the transactions that are adding recordings.

CREATE FUNCTION {schema}.writer_of(token_hash bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE AS $$
    SELECT substr(token_hash, 1, 16)
$$;

CREATE FUNCTION {schema}.fingerprint_of(token_hash bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE AS $$
    SELECT substr(token_hash, 17)
$$;

-- guard_and_record with a fingerprint, which may be null. That function stays for earlier clients.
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
    INSERT INTO recordings (key_hash, token_hash, fence, expires, sweep_at, value)
    SELECT k, token || coalesce(fingerprint, ''), fence, t + span(remember), t + recording_life(), result
    FROM leases WHERE key_hash = k AND token_hash = token;
    -- Others act on a record as soon as they see it, so a crash must not undo it.
    IF current_setting('synchronous_commit') <> 'remote_apply' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN true;
END $$;
GRANT EXECUTE ON FUNCTION {schema}.add_recording TO PUBLIC;

-- The next four work as before, but allow for a fingerprint.

CREATE OR REPLACE FUNCTION {schema}.copy_recording(k bytea, token bytea, t timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO records (key_hash, token_hash, fence, expires, value)
    SELECT k, token_hash, fence, greatest(expires, t), value FROM recordings
    WHERE key_hash = k AND writer_of(token_hash) = writer_of(token) ORDER BY position DESC LIMIT 1
    ON CONFLICT (key_hash) DO UPDATE
    SET token_hash = excluded.token_hash, fence = excluded.fence, expires = excluded.expires, value = excluded.value;
END $$;

CREATE OR REPLACE FUNCTION {schema}.sweep_recordings(t timestamptz) RETURNS boolean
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

CREATE OR REPLACE FUNCTION {schema}.record_answers(s {schema}.step, token bytea) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF s.token_hash = token THEN
        IF EXISTS (SELECT FROM recordings WHERE key_hash = s.key_hash AND writer_of(token_hash) = token) THEN
            RETURN false;
        END IF;
    END IF;
    RETURN record_stands_for(s, token);
END $$;

-- A release has no metadata, so that field of its request carries the fingerprint.
CREATE OR REPLACE FUNCTION {schema}.release_lease(r {schema}.request, t timestamptz, delay_left bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    own record;
    held boolean;
    kept boolean := false; -- by a guard, or by a renewal that was under way
    resent boolean := false;
    s {schema}.step;
BEGIN
    IF r.tombstone THEN
        PERFORM bury(r.token_hash, t);
    END IF;
    SELECT fence, state, expires INTO own FROM leases WHERE key_hash = r.key_hash AND token_hash = r.token_hash;
    held := (own.expires > t) IS TRUE;
    IF held AND own.state <> 'released' THEN
        IF r.linger > 0 THEN
            UPDATE leases SET state = 'released', expires = t + span(r.linger) WHERE key_hash = r.key_hash AND token_hash = r.token_hash;
        ELSE
            kept := end_lease(r.key_hash, r.token_hash);
        END IF;
        PERFORM announce(r.key_hash);
    END IF;

    IF r.remember > 0 AND held THEN
        INSERT INTO records (key_hash, token_hash, fence, expires, value)
        VALUES (r.key_hash, r.token_hash || coalesce(r.metadata, ''), own.fence, t + span(r.remember), r.value)
        ON CONFLICT (key_hash) DO UPDATE
        SET token_hash = excluded.token_hash, fence = excluded.fence, expires = excluded.expires, value = excluded.value;
    ELSIF r.remember > 0 THEN
        UPDATE records SET expires = t + span(r.remember)
        WHERE key_hash = r.key_hash AND (writer_of(token_hash) = r.token_hash AND expires > t) IS TRUE;
        resent := FOUND;
    END IF;

    IF kept OR EXISTS (SELECT FROM queues WHERE key_hash = r.key_hash) THEN
        s := begin_step(r.key_hash, t, delay_left);
        IF NOT held THEN
            s := leave_queue(s, r.token_hash);
        ELSIF r.remember > 0 THEN
            SELECT position INTO s.dismiss_to FROM waiters WHERE key_hash = r.key_hash AND once ORDER BY position DESC LIMIT 1;
        END IF;
        s := hand_off(s);
    END IF;
    RETURN jsonb_build_object('outcome', CASE WHEN held OR resent THEN 'ok' ELSE 'lost' END, 'due', s.unfinished);
END $$;
