-- An operation's reply says 'due' if it left work for do_advance. The outcome 'deferred'
-- has the client send the request again, because its answer depends on that work.

-- Answers busy, with the holder whose lease ends first.
CREATE FUNCTION {schema}.refuse(s {schema}.step, r {schema}.request) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN jsonb_build_object('outcome', 'busy', 'due', s.unfinished,
        'delayed', s.delay_left > 0 AND fits(s, r.mode, r.permits, r.weight, r.resizable),
        'holder', (
            SELECT jsonb_build_object('fence', fence, 'ttl', time_left(expires, s.t), 'weight', weight,
                'metadata', CASE WHEN fence IS DISTINCT FROM r.known_holder THEN metadata END)
            FROM leases WHERE key_hash = s.key_hash AND token_hash = s.token_hash));
END $$;

-- Takes a place, or keeps the one that the token has.
CREATE FUNCTION {schema}.join_queue(s {schema}.step, r {schema}.request, own_attempt bigint) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO waiters (key_hash, token_hash, key, metadata, attempt, channel, wake, mode, permits, weight, resizable, once, joined)
    VALUES (r.key_hash, r.token_hash, r.key, r.metadata, own_attempt, r.channel, r.wake,
        r.mode, r.permits, r.weight, r.resizable IS TRUE, r.once IS TRUE, s.t)
    ON CONFLICT (token_hash) DO NOTHING;
    IF FOUND THEN
        s.waiters := s.waiters + 1;
        IF s.waiters = 1 THEN
            PERFORM announce(r.key_hash); -- a holder may be watching for its first waiter
        END IF;
    ELSE
        UPDATE waiters SET metadata = r.metadata, attempt = own_attempt, channel = r.channel, wake = r.wake,
            mode = r.mode, permits = r.permits, weight = r.weight, resizable = r.resizable IS TRUE, once = r.once IS TRUE
        WHERE token_hash = r.token_hash AND attempt <= own_attempt;
    END IF;
    RETURN s;
END $$;

-- Reports whether the key's record answers a token.
CREATE FUNCTION {schema}.record_answers(s {schema}.step, token bytea) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    -- A holder's own recording does not answer it, or a late copy of its acquire would end its lease.
    IF s.token_hash = token THEN
        IF EXISTS (SELECT FROM recordings WHERE key_hash = s.key_hash AND writer_of(token_hash) = token) THEN
            RETURN false;
        END IF;
    END IF;
    RETURN (
        SELECT expires > s.t OR EXISTS (
            SELECT FROM dismissed_waiters d WHERE d.key_hash = s.key_hash AND d.token_hash = token AND (d.expires > s.t) IS TRUE)
        FROM records WHERE key_hash = s.key_hash) IS TRUE;
END $$;

-- Adds a holder that the key has room for.
CREATE FUNCTION {schema}.grant_lease(r {schema}.request, t timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    granted CONSTANT bigint := take_fences(1, r.min_fence);
BEGIN
    INSERT INTO leases (key_hash, token_hash, key, metadata, fence, expires, state, mode, permits, weight)
    VALUES (r.key_hash, r.token_hash, r.key, r.metadata, granted, t + span(r.ttl), 'held', r.mode, r.permits, r.weight);
    PERFORM announce(r.key_hash);
    RETURN jsonb_build_object('outcome', 'granted', 'fence', granted);
END $$;

-- The request has a channel if it wants a place. The attempt and the beat are that place's.
CREATE FUNCTION {schema}.do_acquire(r {schema}.request, attempt bigint, beat bigint, t timestamptz, delay_left bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    s {schema}.step;
    wants_place CONSTANT boolean := r.channel IS NOT NULL;
    own_state {schema}.lease_state;
    own_end timestamptz;
    w {schema}.waiters;
    epoch bigint;
    reply jsonb;
BEGIN
    -- Most requests meet nobody, and need no step.
    IF delay_left = 0 AND r.once IS NULL AND NOT EXISTS (
        SELECT FROM leases WHERE key_hash = r.key_hash
        UNION ALL SELECT FROM queues WHERE key_hash = r.key_hash
        UNION ALL SELECT FROM tombstones WHERE token_hash = r.token_hash
    ) THEN
        RETURN grant_lease(r, t);
    END IF;

    s := begin_step(r.key_hash, t, delay_left);
    IF s.mode IS NOT NULL THEN
        SELECT state, expires INTO own_state, own_end FROM leases WHERE key_hash = r.key_hash AND token_hash = r.token_hash;
    END IF;
    IF own_end <= t AND s.unfinished THEN
        RETURN '{"outcome": "deferred"}';
    ELSIF own_end <= t OR own_state = 'released' OR buried(r.token_hash, t) THEN
        RETURN refuse(s, r);
    END IF;

    IF r.once THEN
        IF s.dismiss_to IS NOT NULL THEN -- the token need not wait for its turn to be dismissed
            SELECT * INTO w FROM waiters WHERE token_hash = r.token_hash AND (once AND position <= s.dismiss_to) IS TRUE;
            IF FOUND THEN
                s := dismiss(s, w);
            END IF;
        END IF;
        IF record_answers(s, r.token_hash) THEN
            IF own_state IS NOT NULL THEN
                PERFORM end_lease(r.key_hash, r.token_hash), announce(r.key_hash);
                s := expire_holders(s);
            END IF;
            s := hand_off(leave_queue(s, r.token_hash));
            -- A sweep may have deleted a lapsed record meanwhile.
            RETURN coalesce((
                SELECT jsonb_build_object('outcome', 'done', 'due', s.unfinished,
                    'value', CASE WHEN r.want_value THEN value END, 'fingerprint', fingerprint_of(token_hash))
                FROM records WHERE key_hash = r.key_hash), '{"outcome": "deferred"}');
        END IF;
    END IF;

    IF s.waiters > 0 THEN
        IF wants_place THEN
            epoch := hear(r.channel, beat, t);
        END IF;
        s := advance_queue(s, r.token_hash, attempt);
        IF own_state IS NULL THEN
            SELECT state INTO own_state FROM leases WHERE key_hash = r.key_hash AND token_hash = r.token_hash;
        END IF;
    END IF;

    IF own_state = 'claimed' AND delay_left > 0 THEN
        -- The claim is from before the failover, or from a client with a shorter delay.
        -- The waiter keeps it as its place, by asking again.
        UPDATE leases SET expires = t + address_life() WHERE key_hash = r.key_hash AND token_hash = r.token_hash;
        reply := '{"outcome": "busy", "delayed": true}';
        IF wants_place THEN
            reply := reply || jsonb_build_object('epoch', hear(r.channel, beat, t), 'recheck', least(delay_left, 1000000));
        END IF;
    ELSIF own_state IS NOT NULL THEN
        reply := grant_again(r, t);
        IF own_state = 'claimed' THEN
            PERFORM announce(r.key_hash);
        END IF;
    ELSIF s.waiters = 0 AND delay_left = 0 AND fits(s, r.mode, r.permits, r.weight, r.resizable) THEN
        reply := grant_lease(r, t);
    ELSIF s.unfinished AND (NOT wants_place OR contradicts(s, r.permits, r.resizable)) THEN
        reply := '{"outcome": "deferred"}';
    ELSIF contradicts(s, r.permits, r.resizable)
        AND (SELECT expires > t FROM shares WHERE key_hash = r.key_hash ORDER BY expires DESC LIMIT 1)
    THEN
        -- Leases that only guards keep make the key busy instead.
        reply := jsonb_build_object('outcome', 'mismatch', 'permits', s.permits);
    ELSIF wants_place THEN
        epoch := coalesce(epoch, hear(r.channel, beat, t));
        s := schedule(join_queue(s, r, attempt));
        RETURN refuse(s, r) || jsonb_build_object('epoch', epoch, 'recheck', CASE
            WHEN s.first_waiter = r.token_hash AND s.until_change <= interval '1 second' THEN time_left(t + s.until_change, t) + 1000 END);
    ELSE
        reply := refuse(s, r);
    END IF;

    IF s.stored THEN
        s := schedule(read_holders(s));
        reply := reply || jsonb_build_object('due', s.unfinished);
    END IF;
    RETURN reply;
END $$;
