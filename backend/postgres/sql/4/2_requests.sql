-- Where requests meet recordings. Each function that is renamed here is wrapped by a new one
-- of its old name. The bulk functions need no change: they grant nothing to Once, write no
-- record, and leave alone the keys that have waiters.

-- Every step reads its holders here, before it looks at the record or hands the key on.
ALTER FUNCTION {schema}.expire_holders RENAME TO reap_holders;
CREATE FUNCTION {schema}.expire_holders(s {schema}.step) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
BEGIN
    -- In the other order, a commit between the two would free the key with its record unseen.
    s := reap_holders(s);
    IF publish(s.key_hash, s.t) THEN
        SELECT dismiss_to INTO s.dismiss_to FROM queues WHERE key_hash = s.key_hash;
    END IF;
    RETURN s;
END $$;

-- A holder's own recording does not answer it, or a late copy of its acquire would end its lease.
ALTER FUNCTION {schema}.record_answers RENAME TO record_stands_for;
CREATE FUNCTION {schema}.record_answers(s {schema}.step, token bytea) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF s.token_hash = token THEN
        IF EXISTS (SELECT FROM recordings WHERE key_hash = s.key_hash AND token_hash = token) THEN
            RETURN false;
        END IF;
    END IF;
    RETURN record_stands_for(s, token);
END $$;

-- A release changes neither the value nor the end of a record that its lease has committed.
ALTER FUNCTION {schema}.do_release RENAME TO release_lease;
CREATE FUNCTION {schema}.do_release(r {schema}.request, t timestamptz, delay_left bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    reply jsonb;
BEGIN
    IF r.remember IS NULL THEN
        RETURN release_lease(r, t, delay_left);
    END IF;
    PERFORM publish(r.key_hash, t);
    reply := release_lease(r, t, delay_left);
    IF reply ->> 'outcome' = 'ok' THEN
        PERFORM copy_recording(r.key_hash, r.token_hash, t);
    END IF;
    RETURN reply;
END $$;

ALTER FUNCTION {schema}.do_sweep RENAME TO sweep_lapsed;
CREATE FUNCTION {schema}.do_sweep(t timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    more CONSTANT boolean := sweep_recordings(t);
BEGIN
    RETURN sweep_lapsed(t) || CASE WHEN more THEN '{"more": true}' ELSE '{}' END::jsonb;
END $$;

-- The next two serve clients from before version 3. Their acquire looks for a record before
-- it deletes a lapsed lease, so it looks again afterwards. recall takes back any grant.
ALTER FUNCTION {schema}.op_acquire RENAME TO op_acquire_unrecorded;
CREATE FUNCTION {schema}.op_acquire(r {schema}.request, t timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    reply CONSTANT jsonb := op_acquire_unrecorded(r, t);
BEGIN
    IF r.once THEN
        IF publish(r.key_hash, t) THEN
            RETURN coalesce(recall(r, t), reply);
        END IF;
    END IF;
    RETURN reply;
END $$;

CREATE OR REPLACE FUNCTION {schema}.op_inspect(r {schema}.request, t timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reap(r.key_hash, t);
    PERFORM publish(r.key_hash, t);
    RETURN jsonb_build_object('outcome', 'ok', 'states', jsonb_build_array(describe(r.key_hash, true, t)));
END $$;
