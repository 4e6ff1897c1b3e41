-- What clients call. The procedure run and the function apply replace those of version 1, as
-- guard does, and keep their arguments, owners and grants.

CREATE FUNCTION {schema}.defer_all(ops jsonb) RETURNS jsonb[]
LANGUAGE sql AS $$
    SELECT array_agg(jsonb_build_object('id', op -> 'id', 'outcome', 'deferred')) FROM jsonb_array_elements(ops) op
$$;

-- Takes the locks of the requests' keys, and reports whether it got them within patience.
CREATE FUNCTION {schema}.lock_keys(requests {schema}.request[], patience interval) RETURNS boolean
LANGUAGE plpgsql
SET lock_timeout = 0 -- so that the setting below ends with this function
AS $$
BEGIN
    PERFORM set_config('lock_timeout', greatest(1, (date_part('epoch', patience) * 1000)::integer)::text, true);
    -- Every batch locks its keys in the same order, so none deadlocks.
    PERFORM pg_advisory_xact_lock(id) FROM (
        SELECT DISTINCT key_lock(key_hash) AS id FROM unnest(requests) WHERE key_hash IS NOT NULL ORDER BY 1
    ) sorted;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- Applies requests under their keys' locks. It also reports whether any reply must be on
-- disk before it counts. ops is the same requests in JSON.
CREATE FUNCTION {schema}.do_requests(ops jsonb, delay_left bigint, OUT replies jsonb[], OUT durable boolean)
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
            WHEN r.op = 'result'    THEN reply := do_result(r, t);
            WHEN r.op = 'release'   THEN reply := do_release(r, t, delay_left);
            WHEN r.op = 'transfer'  THEN reply := do_transfer(r, t, delay_left);
            WHEN r.op = 'downgrade' THEN reply := do_downgrade(r, t, delay_left);
            WHEN r.op = 'reserve'   THEN reply := op_reserve(r, t);
            WHEN r.op = 'inspect'   THEN reply := do_inspect(r, t);
            WHEN r.op IN ('list', 'list_records') THEN reply := do_list(r, t);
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
            WHEN r.op IN ('acquire', 'repair', 'result') THEN reply ->> 'outcome' IN ('granted', 'done')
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

-- Applies a batch in one transaction, and returns a reply for each request, in no order.
--
-- A batch is {lock_delay, known_epoch, lane, ops}, and its answer is {epoch, delay_left,
-- replies}. The lane is 'heartbeats' or 'renewals' if the batch has only those, and otherwise
-- 'requests'. A client of version 1 sends a bare array, which has no lane. The apply of
-- version 1 takes only such arrays, so it rejects this version's batches unapplied.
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
SET enable_sort = off
AS $$
DECLARE
    lane CONSTANT text := batch ->> 'lane';
    ops CONSTANT jsonb := batch -> 'ops';
    lock_delay CONSTANT bigint := batch ->> 'lock_delay';
    checked record;
    epoch bigint;
    delay_left bigint := 0;
    t timestamptz;
    applied record;
    replies jsonb[];
    durable boolean := false;
BEGIN
    -- Such a session runs no triggers, so the permits that it took would not be counted.
    IF current_setting('session_replication_role') = 'replica' THEN
        RAISE SQLSTATE 'LK002' USING MESSAGE = 'locks cannot be changed while session_replication_role is replica';
    END IF;
    IF lane IS NULL THEN
        RETURN serve_earlier(batch);
    END IF;
    -- What a standby knows is old, so it must not even say that a lease is lost.
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'the server is read-only';
    END IF;

    IF lock_delay > 0 THEN
        checked := check_marker((batch ->> 'known_epoch')::bigint);
        epoch := (checked.m).epoch;
        IF checked.was_stale THEN
            -- Other clients wait for the new marker, so it is committed alone and at once.
            -- If a crash undoes that, the delay merely starts again.
            PERFORM set_config('synchronous_commit', 'off', true);
            RETURN jsonb_build_object('epoch', epoch, 'replies', defer_all(ops));
        END IF;
        -- Given clock() itself, time_left would be planned anew each time.
        t := clock();
        delay_left := time_left((checked.m).seen_at + span(lock_delay), t);
    END IF;

    CASE lane
        WHEN 'requests' THEN
            applied := do_requests(ops, delay_left);
            replies := applied.replies;
            durable := applied.durable;
        WHEN 'renewals' THEN
            replies := do_renewals(ARRAY(SELECT x FROM jsonb_populate_recordset(NULL::request, ops) x), clock());
            durable := to_jsonb(replies) @> '[{"outcome": "ok"}]';
        WHEN 'heartbeats' THEN
            -- A holder's heartbeat has no channel, and asks only for the marker's epoch.
            replies := ARRAY(
                SELECT jsonb_build_object('id', op -> 'id', 'outcome', 'ok') || CASE WHEN op ? 'channel' THEN do_heartbeat(op, clock()) ELSE '{}' END
                FROM jsonb_array_elements(ops) op);
    END CASE;

    IF durable THEN
        -- A commit that stops waiting for its standby says so only in a warning.
        PERFORM set_config('client_min_messages', 'warning', true), set_config('synchronous_commit', 'on', true);
    ELSE
        PERFORM set_config('synchronous_commit', 'off', true);
    END IF;
    RETURN jsonb_build_object('epoch', epoch, 'delay_left', delay_left, 'replies', replies);
END $$;

-- Applies each batch in a transaction of its own.
--
-- If statement_timeout ends a commit's wait for the synchronous standby, the server only
-- warns and goes on. database/sql shows no warnings, so run makes that an error.
CREATE OR REPLACE PROCEDURE {schema}.run(INOUT batches jsonb)
LANGUAGE plpgsql AS $$
DECLARE
    -- The timeout counts from no earlier than the start of this first transaction.
    times_out CONSTANT timestamptz := transaction_timestamp() + nullif(current_setting('statement_timeout'), '0')::interval;
    replies jsonb := '[]';
BEGIN
    FOR i IN 0 .. jsonb_array_length(batches) - 1 LOOP
        COMMIT;
        -- A key's rows must be read as they are once its lock is taken.
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        replies := replies || {schema}.apply(batches -> i);
    END LOOP;
    COMMIT;
    IF clock_timestamp() >= times_out THEN
        RAISE query_canceled USING MESSAGE = 'statement_timeout passed before a commit was confirmed by the disk or the synchronous standby';
    END IF;
    batches := replies;
END $$;

CREATE OR REPLACE FUNCTION {schema}.schema_version() RETURNS integer
LANGUAGE sql STABLE AS $$
    SELECT 2
$$;
