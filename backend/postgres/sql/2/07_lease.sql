-- Renews leases, and returns a reply for each. It takes no key's lock and waits for no
-- row, so no other work can hold it up. A renewal is deferred if another transaction is
-- changing that very lease.
CREATE FUNCTION {schema}.do_renewals(requests {schema}.request[], t timestamptz) RETURNS jsonb[]
LANGUAGE plpgsql AS $$
DECLARE
    renewed integer[];
BEGIN
    WITH each_lease AS (
        UPDATE leases l SET expires = greatest(l.expires, t + span(r.ttl))
        FROM unnest(requests) r, LATERAL (
            SELECT ctid AS tid FROM leases own
            WHERE own.key_hash = r.key_hash AND own.token_hash = r.token_hash AND in_force(own, r.fence, t)
            LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
        ) own
        WHERE l.ctid = own.tid
        RETURNING r.id
    )
    SELECT array_agg(id) INTO renewed FROM each_lease;

    RETURN ARRAY(
        SELECT jsonb_build_object('id', r.id, 'outcome', CASE
            WHEN r.id IN (SELECT unnest(renewed)) THEN 'ok'
            WHEN (SELECT in_force(own, r.fence, t) FROM leases own WHERE own.key_hash = r.key_hash AND own.token_hash = r.token_hash) THEN 'deferred'
            ELSE 'lost'
        END)
        FROM unnest(requests) r);
END $$;

-- The type request has no field for a fingerprint, so a release carries it in metadata.
CREATE FUNCTION {schema}.do_release(r {schema}.request, t timestamptz, delay_left bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    own record;
    held boolean;
    kept boolean := false; -- by a guard, or by a renewal that was under way
    resent boolean := false;
    s {schema}.step;
BEGIN
    IF r.remember > 0 THEN
        PERFORM publish(r.key_hash, t);
    END IF;
    IF r.tombstone THEN
        PERFORM bury(r.token_hash, t);
    END IF;
    SELECT fence, state, expires, key INTO own FROM leases WHERE key_hash = r.key_hash AND token_hash = r.token_hash;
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
        INSERT INTO records (key_hash, key, token_hash, fence, expires, value)
        VALUES (r.key_hash, own.key, r.token_hash || coalesce(r.metadata, ''), own.fence, t + span(r.remember), r.value)
        ON CONFLICT (key_hash) DO UPDATE
        SET key = excluded.key, token_hash = excluded.token_hash, fence = excluded.fence, expires = excluded.expires, value = excluded.value;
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

    -- If the lease has committed a recording, the record keeps that value and that end.
    IF r.remember > 0 AND (held OR resent) THEN
        PERFORM copy_recording(r.key_hash, r.token_hash, t);
    END IF;
    RETURN jsonb_build_object('outcome', CASE WHEN held OR resent THEN 'ok' ELSE 'lost' END, 'due', s.unfinished);
END $$;

CREATE FUNCTION {schema}.do_transfer(r {schema}.request, t timestamptz, delay_left bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    reply jsonb;
BEGIN
    -- op_transfer would take a lapsed lease of the new token for a resend.
    DELETE FROM leases WHERE ctid = (
        SELECT ctid FROM leases WHERE key_hash = r.key_hash AND token_hash = r.successor AND expires <= t FOR UPDATE SKIP LOCKED);
    -- It would also take a renewal that is under way for a guard, so wait for that.
    PERFORM FROM leases WHERE key_hash = r.key_hash AND token_hash = r.token_hash FOR NO KEY UPDATE;
    reply := op_transfer(r, t);
    IF reply ->> 'outcome' <> 'ok' THEN
        RETURN reply;
    END IF;
    -- The lease may now end sooner.
    RETURN reply || jsonb_build_object('due', (hand_off(begin_step(r.key_hash, t, delay_left))).unfinished);
END $$;

CREATE FUNCTION {schema}.do_downgrade(r {schema}.request, t timestamptz, delay_left bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    s {schema}.step;
BEGIN
    UPDATE leases l SET mode = 'shared', draining = draining OR mode = 'exclusive'
    WHERE key_hash = r.key_hash AND token_hash = r.token_hash AND in_force(l, r.fence, t) AND mode <> 'permits';
    IF NOT FOUND THEN
        RETURN '{"outcome": "lost"}';
    END IF;
    PERFORM announce(r.key_hash);
    s := hand_off(begin_step(r.key_hash, t, delay_left));
    RETURN jsonb_build_object('outcome', 'ok', 'due', s.unfinished);
END $$;

-- Most releases and acquires meet nobody. The next two functions answer all such requests
-- of a batch with one statement, and leave the others to do_release and do_acquire.
--
-- Plans are made once, perhaps while the tables are empty. So each look-up is a subquery
-- that the planner cannot turn into a scan of a whole table.

CREATE FUNCTION {schema}.release_unwanted(requests {schema}.request[], t timestamptz)
RETURNS TABLE (id integer, fence bigint) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    DELETE FROM leases l
    USING unnest(requests) r, LATERAL (
        SELECT ctid AS tid FROM leases own
        WHERE own.key_hash = r.key_hash AND own.token_hash = r.token_hash AND in_force(own, NULL, t)
        LIMIT 1 FOR UPDATE SKIP LOCKED
    ) own
    WHERE r.op = 'release' AND r.tombstone IS NULL AND r.linger IS NULL AND r.remember IS NULL
        AND (SELECT true FROM queues WHERE key_hash = r.key_hash) IS NULL
        AND (SELECT true FROM watches WHERE key_hash = r.key_hash) IS NULL
        AND l.ctid = own.tid
    RETURNING r.id, NULL::bigint;
END $$;

CREATE FUNCTION {schema}.acquire_free(requests {schema}.request[], t timestamptz)
RETURNS TABLE (id integer, fence bigint) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    WITH free AS (
        SELECT DISTINCT ON (r.key_hash) r.id, r.key_hash, r.token_hash, r.key, r.metadata, r.ttl, r.mode, r.permits, r.weight
        FROM unnest(requests) r
        WHERE r.op = 'acquire' AND r.min_fence IS NULL AND r.once IS NULL
            AND (SELECT true FROM leases WHERE key_hash = r.key_hash LIMIT 1) IS NULL
            AND (SELECT true FROM queues WHERE key_hash = r.key_hash) IS NULL
            AND (SELECT true FROM tombstones WHERE token_hash = r.token_hash) IS NULL
            AND (SELECT true FROM watches WHERE key_hash = r.key_hash) IS NULL
        ORDER BY r.key_hash, r.id
    ), granted AS (
        SELECT free.*, (SELECT take_fences(count(*), 0) FROM free) + row_number() OVER () - 1 AS fence FROM free
    ), inserted AS (
        INSERT INTO leases (key_hash, token_hash, key, metadata, fence, expires, state, mode, permits, weight)
        SELECT g.key_hash, g.token_hash, g.key, g.metadata, g.fence, t + span(g.ttl), 'held', g.mode, g.permits, g.weight
        FROM granted g
    )
    SELECT g.id, g.fence FROM granted g;
END $$;
