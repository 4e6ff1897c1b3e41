-- A key's queue. An operation calls begin_step, changes the key, and ends with hand_off,
-- or with advance_queue and schedule.

-- Drops places from the head of the queue, until it meets one whose address was heard after
-- lapsed_by, or is spared because it was heard since spared; see spared_since.
CREATE FUNCTION {schema}.drop_dead(s {schema}.step, lapsed_by timestamptz, spared timestamptz) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
DECLARE
    max_places CONSTANT integer := 4 * step_size(); -- a drop costs far less than a claim
    w record;
    dead tid[] := '{}';
    channels text[] := '{}';
    previous text;
BEGIN
    FOR w IN
        SELECT ctid AS tid, channel FROM waiters WHERE key_hash = s.key_hash AND position >= s.head ORDER BY position LIMIT max_places
    LOOP
        IF w.channel IS DISTINCT FROM previous THEN
            EXIT WHEN (SELECT heard > lapsed_by OR heard >= spared FROM address(w.channel, s.t));
            channels := array_append(channels, w.channel);
            previous := w.channel;
        END IF;
        dead := array_append(dead, w.tid);
    END LOOP;
    IF cardinality(dead) > 0 THEN
        DELETE FROM waiters WHERE ctid = ANY (dead);
        PERFORM change_epoch(c, s.t) FROM (SELECT DISTINCT unnest(channels) AS c) each_address;
        s.waiters := s.waiters - cardinality(dead);
        s.unfinished := s.unfinished OR cardinality(dead) = max_places AND s.waiters > 0;
    END IF;
    RETURN s;
END $$;

CREATE FUNCTION {schema}.store_queue(s {schema}.step, next_due timestamptz) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
BEGIN
    IF s.waiters > 0 AND s.stored THEN
        UPDATE queues SET due = next_due, head = s.head, length = s.waiters, dismiss_to = s.dismiss_to WHERE key_hash = s.key_hash;
    ELSIF s.waiters > 0 THEN
        INSERT INTO queues (key_hash, due, head, length) VALUES (s.key_hash, next_due, s.head, s.waiters);
    ELSIF s.stored THEN
        DELETE FROM queues WHERE key_hash = s.key_hash;
        s.dismiss_to := NULL;
    END IF;
    s.stored := s.waiters > 0;
    RETURN s;
END $$;

-- Reads a key, and forgets what has lapsed.
CREATE FUNCTION {schema}.begin_step(k bytea, t timestamptz, delay_left bigint) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
DECLARE
    s {schema}.step;
    q {schema}.queues;
BEGIN
    SELECT * INTO q FROM queues WHERE key_hash = k;
    s.stored := FOUND;
    s.key_hash := k;
    s.t := t;
    s.delay_left := delay_left;
    s.waiters := coalesce(q.length, 0);
    s.head := coalesce(q.head, 0);
    s.dismiss_to := q.dismiss_to;
    s.unfinished := false;
    -- With no heartbeat for that long, all its waiters are forgotten.
    IF q.due <= t - address_memory() THEN
        s := store_queue(drop_dead(s, 'infinity', 'infinity'), q.due);
    END IF;
    RETURN expire_holders(s);
END $$;

-- Takes a token's place out of the queue, if it has one.
CREATE FUNCTION {schema}.leave_queue(s {schema}.step, token bytea) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
BEGIN
    IF s.waiters > 0 THEN
        DELETE FROM waiters WHERE token_hash = token;
        s.waiters := s.waiters - FOUND::integer;
    END IF;
    RETURN s;
END $$;

-- Sends a waiter to the key's record.
CREATE FUNCTION {schema}.dismiss(s {schema}.step, w {schema}.waiters) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO dismissed_waiters (key_hash, token_hash, expires) VALUES (s.key_hash, w.token_hash, s.t + dismissal_life())
    ON CONFLICT (key_hash, token_hash) DO UPDATE SET expires = excluded.expires;
    PERFORM post_wake(w, s.t);
    RETURN leave_queue(s, w.token_hash);
END $$;

-- Dismisses the next waiters that a record has found.
CREATE FUNCTION {schema}.dismiss_found(s {schema}.step) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
DECLARE
    w {schema}.waiters;
    dismissed integer := 0;
BEGIN
    FOR w IN SELECT * FROM waiters WHERE key_hash = s.key_hash AND once AND position <= s.dismiss_to ORDER BY position LOOP
        IF dismissed = step_size() THEN
            s.unfinished := true;
            RETURN s;
        END IF;
        s := dismiss(s, w);
        dismissed := dismissed + 1;
    END LOOP;
    s.dismiss_to := NULL;
    RETURN s;
END $$;

-- Gives claims to the first waiters for as long as they fit, and drops the places of dead
-- clients on the way. Under a lock delay the queue stays as it is.
--
-- The caller, unless it is null, is a token that is asking for the key. Its attempt is null
-- if it will not wait, and then no waiter is spared for a silence that has not ended.
CREATE FUNCTION {schema}.advance_queue(s {schema}.step, caller bytea, caller_attempt bigint) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
DECLARE
    at_first CONSTANT integer := s.waiters;
    before integer;
    w {schema}.waiters;
    claim_ends timestamptz;
BEGIN
    IF s.dismiss_to IS NOT NULL THEN
        s := dismiss_found(s);
    END IF;
    WHILE s.waiters > 0 AND s.dismiss_to IS NULL AND s.delay_left = 0 AND have_room(s) LOOP
        IF at_first - s.waiters >= 4 * step_size() THEN
            s.unfinished := true;
            EXIT;
        END IF;
        SELECT * INTO w FROM waiters WHERE key_hash = s.key_hash AND position >= s.head ORDER BY position LIMIT 1;
        SELECT heard + address_life() INTO claim_ends FROM address(w.channel, s.t);
        IF (claim_ends > s.t) IS NOT TRUE THEN
            before := s.waiters;
            s := drop_dead(s, s.t - address_life(), spared_since(s.t, caller IS NULL OR caller_attempt IS NOT NULL));
            EXIT WHEN s.waiters = before;
            CONTINUE;
        END IF;
        -- A crowd gets no more claims at a time than it can collect before they lapse.
        -- Each that is collected, released or lapses then makes room for the next.
        EXIT WHEN NOT fits(s, w.mode, w.permits, w.weight, w.resizable) OR s.claims >= step_size();

        -- A transfer may have given the token a lease while it waited.
        INSERT INTO leases (key_hash, token_hash, key, metadata, fence, expires, state, mode, permits, weight)
        VALUES (s.key_hash, w.token_hash, w.key, w.metadata, take_fences(1, 0), claim_ends, 'claimed', w.mode, w.permits, w.weight)
        ON CONFLICT DO NOTHING;
        PERFORM announce(s.key_hash);
        -- A waiter's new request learns of the claim from its answer. A late or repeated one
        -- needs a wake-up, since nobody may be listening for that answer.
        IF (w.token_hash = caller AND caller_attempt > w.attempt) IS NOT TRUE THEN
            PERFORM post_wake(w, s.t);
        END IF;
        s := read_holders(leave_queue(s, w.token_hash));
    END LOOP;
    RETURN s;
END $$;

-- How long a key with waiters may go without a look, if its first lease has this long to
-- run. It is due a heartbeat before that lapses, which leaves time to wake the first
-- waiter, and then again at the lapse. It may also be freed behind the store's back.
CREATE FUNCTION {schema}.until_due(until_change interval) RETURNS interval
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN until_change > interval '1 second' THEN least(until_change - interval '1 second', interval '4 seconds') ELSE until_change END
$$;

-- Stores the queue, with the time at which the key is next due.
CREATE FUNCTION {schema}.schedule(s {schema}.step) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
DECLARE
    first_channel text;
    first_ends timestamptz; -- when the first waiter's address lapses, if the key has room
    next_due timestamptz;
BEGIN
    IF s.waiters = 0 THEN
        RETURN store_queue(s, NULL);
    END IF;
    SELECT token_hash, position, channel INTO s.first_waiter, s.head, first_channel
    FROM waiters WHERE key_hash = s.key_hash AND position >= s.head ORDER BY position LIMIT 1;
    IF NOT FOUND THEN -- the places were deleted by hand
        s.waiters := 0;
        RETURN store_queue(s, NULL);
    END IF;
    IF have_room(s) AND s.delay_left = 0 THEN
        SELECT heard + address_life() INTO first_ends FROM address(first_channel, s.t);
    END IF;

    s.until_change := CASE
        -- The end of a guarded transaction wakes nobody.
        WHEN s.expires <= s.t OR s.draining THEN interval '25 milliseconds'
        WHEN have_room(s) AND s.delay_left > 0 THEN least(span(s.delay_left), s.expires - s.t)
        -- A spared waiter is in the way.
        WHEN s.mode IS NULL OR first_ends <= s.t THEN interval '250 milliseconds'
        ELSE s.expires - s.t
    END;
    next_due := least(
        s.t + until_due(s.until_change),
        -- If the first waiter dies, those behind it may fit beside the holders.
        CASE WHEN first_ends > s.t THEN first_ends END,
        -- Another client's delay may be shorter.
        CASE WHEN s.delay_left > 0 THEN s.t + interval '1 second' END,
        CASE WHEN s.unfinished THEN s.t END);
    RETURN store_queue(s, next_due);
END $$;

-- Advances and stores the queue. Every operation that may let a waiter in, now or sooner than
-- was planned, ends with this. The exception is an acquire, which advances the queue itself.
CREATE FUNCTION {schema}.hand_off(s {schema}.step) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT s.stored THEN
        RETURN s;
    END IF;
    s := schedule(advance_queue(s, NULL, NULL));
    -- Heartbeats are too far apart to catch a lapse on time, so the first waiter does.
    IF s.until_change <= interval '1 second' AND NOT s.unfinished THEN
        PERFORM post_wake(w, s.t) FROM waiters w WHERE token_hash = s.first_waiter;
    END IF;
    RETURN s;
END $$;

-- Advances a bounded number of the keys that are due. It runs in a transaction of its own,
-- and skips the keys that others have locked. The reply says 'due' if the client is to go
-- on at once, and 'more' if it is to come back for a key that was skipped.
CREATE FUNCTION {schema}.do_advance(t timestamptz, delay_left bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    max_looks CONSTANT integer := 512;
    max_keys CONSTANT integer := 64;
    stop_at CONSTANT timestamptz := t + interval '50 milliseconds';
    due_keys bytea[] := ARRAY(SELECT key_hash FROM queues WHERE due <= t ORDER BY due LIMIT max_looks);
    quiet_keys bytea[];
    k bytea;
    s {schema}.step;
    locked integer := 0;
    progress boolean;
    skipped boolean := false;
    left_over boolean := cardinality(due_keys) = max_looks;
BEGIN
    -- Most due keys have one holder with time to spare, and only need a new due time. That
    -- takes no key's lock: whoever changes such a key stores its queue too, and later.
    WITH quiet AS (
        UPDATE queues q SET due = t + until_due(holder.expires - t)
        FROM unnest(due_keys) due_key,
        LATERAL (SELECT mode, expires FROM leases WHERE key_hash = due_key LIMIT 1) holder,
        LATERAL (SELECT channel FROM waiters WHERE key_hash = due_key ORDER BY position LIMIT 1) first,
        LATERAL (
            SELECT ctid AS tid FROM queues own
            WHERE own.key_hash = due_key AND (own.due <= t AND own.due > t - address_memory() AND own.dismiss_to IS NULL) IS TRUE
                AND holder.mode = 'exclusive' AND holder.expires > t + interval '1 second'
                AND (SELECT heard FROM address(first.channel, t)) > '-infinity'
            LIMIT 1 FOR UPDATE SKIP LOCKED
        ) own
        WHERE q.ctid = own.tid
        RETURNING q.key_hash
    )
    SELECT coalesce(array_agg(key_hash), '{}') INTO quiet_keys FROM quiet;
    progress := cardinality(quiet_keys) > 0;

    FOR k IN SELECT key_hash FROM unnest(due_keys) WITH ORDINALITY d (key_hash, n) WHERE key_hash NOT IN (SELECT unnest(quiet_keys)) ORDER BY n LOOP
        IF locked = max_keys OR progress AND clock() > stop_at THEN
            left_over := true;
            EXIT;
        END IF;
        IF NOT pg_try_advisory_xact_lock(key_lock(k)) THEN
            skipped := true;
            CONTINUE;
        END IF;
        locked := locked + 1;
        -- Locking the row here keeps two of these transactions from waiting for each other.
        PERFORM FROM queues WHERE key_hash = k AND (due <= t) IS TRUE FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        progress := true;
        s := begin_step(k, clock(), delay_left);
        -- The head of a queue that does not move is cleared of forgotten places.
        s := hand_off(drop_dead(s, '-infinity', spared_since(s.t, true)));
        left_over := left_over OR s.unfinished;
    END LOOP;
    RETURN jsonb_build_object('outcome', 'ok', 'due', left_over AND progress, 'more', skipped);
END $$;
