-- An acquire for Once. It is an operation of its own, so that an earlier schema refuses it
-- before the work runs, and does not drop the fingerprint afterwards.
CREATE FUNCTION {schema}.do_once(r {schema}.request, attempt bigint, beat bigint, t timestamptz, delay_left bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    want_value CONSTANT boolean := r.want_value;
    reply jsonb;
BEGIN
    -- The value is read together with its fingerprint, since a sweep may come between two reads.
    r.want_value := NULL;
    reply := do_acquire(r, attempt, beat, t, delay_left);
    IF reply ->> 'outcome' <> 'done' THEN
        RETURN reply;
    END IF;
    RETURN coalesce((
        SELECT reply || jsonb_build_object('value', CASE WHEN want_value THEN value END, 'fingerprint', fingerprint_of(token_hash))
        FROM records WHERE key_hash = r.key_hash), '{"outcome": "deferred"}');
END $$;

-- Answers done, with the value, if a record stands.
CREATE FUNCTION {schema}.do_result(r {schema}.request, t timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM publish(r.key_hash, t);
    RETURN coalesce((
        SELECT jsonb_build_object('outcome', 'done', 'value', value)
        FROM records WHERE key_hash = r.key_hash AND (expires > t) IS TRUE), '{"outcome": "ok"}');
END $$;

-- As before, with the operations once and result.
CREATE OR REPLACE FUNCTION {schema}.do_requests(ops jsonb, delay_left bigint, OUT replies jsonb[], OUT durable boolean)
LANGUAGE plpgsql AS $$
DECLARE
    max_reply_bytes CONSTANT integer := 4 << 20;
    -- A round trip defers what is left after this, well before its client times out. So a
    -- crowd at one key costs no connection, and no work is done for a client that has gone.
    stop_at timestamptz := statement_timestamp() + interval '500 milliseconds';
    requests {schema}.request[];
    names text[];
    answered integer[] := '{}';
    t timestamptz;
    r {schema}.request;
    reply jsonb;
    size bigint := 0;
BEGIN
    durable := false;
    SELECT array_agg(x), array_agg(x.op) INTO requests, names FROM jsonb_populate_recordset(NULL::request, ops) x;

    -- A lone request mostly finds its key unlocked, and is spared the rest.
    IF cardinality(requests) > 1 OR pg_try_advisory_xact_lock(key_lock(requests[1].key_hash)) IS FALSE THEN
        -- A round trip's first transaction always tries.
        IF clock_timestamp() > stop_at AND requests[1].id > 0 OR NOT lock_keys(requests, stop_at - clock_timestamp()) THEN
            replies := defer_all(ops);
            RETURN;
        END IF;
        -- Locks that took long to get are still worth using.
        stop_at := greatest(stop_at, clock_timestamp() + interval '100 milliseconds');
    END IF;

    -- For a request or two, setting up these statements costs more than they save.
    IF cardinality(requests) > 2 THEN
        t := clock();
        SELECT coalesce(array_agg(id), '{}'), count(fence) > 0, array_agg(
            jsonb_build_object('id', id, 'outcome', CASE WHEN fence IS NULL THEN 'ok' ELSE 'granted' END, 'fence', fence))
        INTO answered, durable, replies FROM (
            SELECT * FROM release_unwanted(requests, t) WHERE 'release' = ANY (names)
            UNION ALL SELECT * FROM acquire_free(requests, t) WHERE 'acquire' = ANY (names) AND delay_left = 0
        ) bulk;
    END IF;

    FOR i IN 1 .. cardinality(requests) LOOP
        r := requests[i];
        CONTINUE WHEN r.id = ANY (answered);
        t := clock();
        CASE
            WHEN size > max_reply_bytes OR i > 1 AND clock_timestamp() > stop_at THEN reply := '{"outcome": "deferred"}';
            WHEN r.op IN ('acquire', 'repair') THEN
                reply := do_acquire(r, (ops -> (i - 1) ->> 'attempt')::bigint, (ops -> (i - 1) ->> 'beat')::bigint, t,
                    CASE r.op WHEN 'repair' THEN 0 ELSE delay_left END);
            WHEN r.op = 'once' THEN
                reply := do_once(r, (ops -> (i - 1) ->> 'attempt')::bigint, (ops -> (i - 1) ->> 'beat')::bigint, t, delay_left);
            WHEN r.op = 'result'    THEN reply := do_result(r, t);
            WHEN r.op = 'release'   THEN reply := do_release(r, t, delay_left);
            WHEN r.op = 'transfer'  THEN reply := do_transfer(r, t, delay_left);
            WHEN r.op = 'downgrade' THEN reply := do_downgrade(r, t, delay_left);
            WHEN r.op = 'reserve'   THEN reply := op_reserve(r, t);
            WHEN r.op = 'inspect'   THEN reply := do_inspect(r, t);
            WHEN r.op = 'list'      THEN reply := do_list(r, t);
            WHEN r.op = 'waiters'   THEN reply := do_waiters(r, t);
            WHEN r.op IN ('break', 'break_fence') THEN reply := do_break(r, t, delay_left);
            WHEN r.op = 'forget'    THEN reply := do_forget(r, t);
            WHEN r.op = 'watch'     THEN reply := op_watch(r, t);
            WHEN r.op = 'advance'   THEN reply := do_advance(t, delay_left);
            WHEN r.op = 'sweep'     THEN reply := do_sweep(t);
            ELSE reply := '{"outcome": "unknown"}';
        END CASE;
        replies := array_append(replies, reply || jsonb_build_object('id', r.id));
        size := size + pg_column_size(reply);
        -- If a crash undoes a plain release or a place, a key is merely taken for longer.
        -- A claim is no different: its waiter relies on it only after a request of its own,
        -- whose commit makes all earlier ones durable.
        durable := durable OR CASE
            WHEN reply ->> 'outcome' = 'deferred' THEN false
            WHEN r.op IN ('acquire', 'repair', 'once', 'result') THEN reply ->> 'outcome' IN ('granted', 'done')
            WHEN r.op = 'release' THEN num_nonnulls(r.tombstone, r.linger, r.remember) > 0
            WHEN r.op IN ('break', 'break_fence', 'forget') THEN true
            WHEN r.op IN ('transfer', 'downgrade', 'reserve') THEN reply ->> 'outcome' = 'ok'
            ELSE false
        END;
    END LOOP;

    -- What was read may be from a commit that the standby has not confirmed, and only a
    -- transaction that writes to the log waits for the standby. A fence is the cheapest write.
    IF durable AND current_setting('synchronous_standby_names') <> '' THEN
        PERFORM take_fences(1, 0);
    END IF;
END $$;
