-- Applies requests in one transaction, and returns a reply for each, in no order.
-- Replacing the function keeps its owner and the grants on it.
--
-- A batch is {lock_delay, known_epoch, requests}, and its answer is
-- {epoch, delay_left, replies}. A batch with no requests is a heartbeat. Clients
-- of version 1 send and get only the arrays, and have no lock delay.
CREATE OR REPLACE FUNCTION {schema}.apply(batch jsonb) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = {schema}, pg_temp
SET bytea_output = hex
SET jit = off
SET plan_cache_mode = force_generic_plan
-- The tables swing between empty and full faster than their statistics follow.
SET enable_seqscan = off
SET enable_bitmapscan = off
SET enable_hashjoin = off
SET enable_mergejoin = off
AS $$
DECLARE
    max_reply_bytes CONSTANT integer := 4 << 20;
    requests request[];
    ops text[];
    t timestamptz;
    r request;
    answered integer[] := '{}';
    replies jsonb[];
    reply jsonb;
    size bigint := 0;
    durable boolean := false;
    lock_delay bigint := batch ->> 'lock_delay';
    checked record;
    epoch bigint;
    delay_left bigint := 0;
BEGIN
    -- What a standby knows is old, so it must not even say that a lease is lost.
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'the server is read-only';
    END IF;
    SELECT coalesce(array_agg(x), '{}'), array_agg(x.op) INTO requests, ops
    FROM jsonb_populate_recordset(NULL::request, coalesce(batch -> 'requests', batch)) x;

    IF lock_delay > 0 THEN
        checked := check_marker((batch ->> 'known_epoch')::bigint);
        epoch := (checked.m).epoch;
        IF checked.was_stale THEN
            -- Other clients wait for the new marker, so it is committed alone and
            -- at once. If a crash undoes that, the delay merely starts again.
            PERFORM set_config('synchronous_commit', 'off', true);
            RETURN jsonb_build_object('epoch', epoch, 'replies', (
                SELECT jsonb_agg(jsonb_build_object('id', id, 'outcome', 'deferred')) FROM unnest(requests)));
        END IF;
        -- Given clock_timestamp() itself, time_left would be planned anew each time.
        t := clock_timestamp();
        delay_left := time_left((checked.m).seen_at + span(lock_delay), t);
    END IF;

    -- Every batch locks its keys in the same order, so none deadlocks.
    PERFORM pg_advisory_xact_lock(id) FROM (
        SELECT DISTINCT key_lock(key_hash) AS id FROM unnest(requests) WHERE key_hash IS NOT NULL ORDER BY 1
    ) sorted;

    -- For a request or two, setting up these statements costs more than they save.
    IF cardinality(requests) > 2 THEN
        t := clock_timestamp();
        SELECT coalesce(array_agg(id), '{}'), coalesce(bool_or(relied_on), false), array_agg(
            jsonb_build_object('id', id, 'outcome', CASE WHEN fence IS NULL THEN 'ok' ELSE 'granted' END, 'fence', fence))
        INTO answered, durable, replies FROM (
            SELECT *, true AS relied_on FROM extend_all(requests, t) WHERE 'extend' = ANY (ops)
            UNION ALL SELECT *, false FROM release_all(requests, t) WHERE 'release' = ANY (ops)
            UNION ALL SELECT *, true FROM acquire_all(requests, t) WHERE 'acquire' = ANY (ops) AND delay_left = 0
        ) bulk;
    END IF;

    FOREACH r IN ARRAY requests LOOP
        CONTINUE WHEN r.id = ANY (answered);
        t := clock_timestamp();
        IF delay_left > 0 THEN
            PERFORM set_config('locker.delayed', (r.op <> 'repair')::text, true);
        END IF;
        CASE
            WHEN size > max_reply_bytes THEN reply := '{"outcome": "deferred"}';
            WHEN r.op = 'acquire'   THEN reply := op_acquire(r, t);
            WHEN r.op = 'repair'    THEN reply := op_acquire(r, t);
            WHEN r.op = 'release'   THEN reply := op_release(r, t);
            WHEN r.op = 'extend'    THEN reply := op_extend(r, t);
            WHEN r.op = 'transfer'  THEN reply := op_transfer(r, t);
            WHEN r.op = 'downgrade' THEN reply := op_downgrade(r, t);
            WHEN r.op = 'reserve'   THEN reply := op_reserve(r, t);
            WHEN r.op = 'inspect'   THEN reply := op_inspect(r, t);
            WHEN r.op = 'list'      THEN reply := op_list(r, t);
            WHEN r.op = 'waiters'   THEN reply := op_waiters(r);
            WHEN r.op = 'break'     THEN reply := op_break(r, t);
            WHEN r.op = 'forget'    THEN reply := op_forget(r);
            WHEN r.op = 'watch'     THEN reply := op_watch(r, t);
            WHEN r.op = 'sweep'     THEN reply := op_sweep(t);
            ELSE reply := '{"outcome": "unknown"}';
        END CASE;
        IF delay_left > 0 AND r.op = 'acquire' AND reply ->> 'outcome' = 'busy'
            AND has_room(r.key_hash, r.mode, r.permits, r.weight, r.resizable IS TRUE, t)
        THEN
            reply := reply || '{"delayed": true}';
        END IF;
        replies := replies || (reply || jsonb_build_object('id', r.id));
        size := size + pg_column_size(reply);
        durable := durable OR CASE
            WHEN r.op IN ('acquire', 'repair') THEN reply ->> 'outcome' IN ('granted', 'done')
            WHEN r.op = 'release' THEN num_nonnulls(r.tombstone, r.linger, r.remember) > 0
            WHEN r.op IN ('break', 'forget') THEN true
            WHEN r.op IN ('extend', 'transfer', 'downgrade', 'reserve') THEN reply ->> 'outcome' = 'ok'
            ELSE false
        END;
    END LOOP;

    -- If a crash undoes a plain release or a place, a key is merely taken for
    -- longer. A claim is no different: its waiter relies on it only after a
    -- request of its own, whose commit makes all earlier ones durable.
    IF NOT durable THEN
        PERFORM set_config('synchronous_commit', 'off', true);
    ELSE
        -- A commit that stops waiting for its standby says so only in a warning.
        PERFORM set_config('client_min_messages', 'warning', true), set_config('synchronous_commit', 'on', true);
        -- What was read may be from such a commit, and only a transaction that
        -- writes waits for the standby. Taking a fence is the cheapest write.
        IF pg_current_xact_id_if_assigned() IS NULL AND current_setting('synchronous_standby_names') <> '' THEN
            PERFORM take_fences(1, 0);
        END IF;
    END IF;
    IF lock_delay IS NULL THEN
        RETURN to_jsonb(replies);
    END IF;
    RETURN jsonb_build_object('epoch', epoch, 'delay_left', delay_left, 'replies', replies);
END $$;

CREATE OR REPLACE FUNCTION {schema}.schema_version() RETURNS integer
LANGUAGE sql STABLE AS $$
    SELECT 2
$$;
