-- A key's holders. The functions that take a step run under the key's lock.
--
-- Renewals do not take that lock. So a lapsed lease is deleted only by a statement that
-- locks its row and tests its end again, and it keeps others out until then.

-- Reads the step's holders, at a cost that does not grow with their number.
CREATE FUNCTION {schema}.read_holders(s {schema}.step) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
BEGIN
    -- All holders have one mode, and one that is exclusive or draining is alone.
    SELECT mode, draining, expires, token_hash, NULL, NULL, NULL
    INTO s.mode, s.draining, s.expires, s.token_hash, s.permits, s.weight, s.claims
    FROM leases WHERE key_hash = s.key_hash LIMIT 1;
    IF s.mode <> 'exclusive' THEN
        SELECT expires, token_hash INTO s.expires, s.token_hash FROM shares WHERE key_hash = s.key_hash ORDER BY expires, fence LIMIT 1;
        SELECT min(permits), sum(weight), sum(claims) INTO s.permits, s.weight, s.claims
        FROM (SELECT * FROM totals WHERE key_hash = s.key_hash OFFSET 0) each_limit;
    END IF;
    RETURN s;
END $$;

-- Deletes the leases that are over and completes a downgrade, wherever no guard stands in
-- the way, and reads the holders that are left. It then publishes the key's recordings.
-- Every step calls this before it looks at the record or hands the key on.
CREATE FUNCTION {schema}.expire_holders(s {schema}.step) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
DECLARE
    ended integer;
BEGIN
    s := read_holders(s);
    IF s.draining OR s.mode = 'exclusive' AND s.expires <= s.t THEN
        PERFORM reap(s.key_hash, s.t);
        s := read_holders(s);
    ELSIF s.expires <= s.t THEN
        DELETE FROM leases WHERE ctid = ANY (ARRAY(
            SELECT l.ctid FROM (SELECT token_hash FROM shares WHERE key_hash = s.key_hash AND expires <= s.t ORDER BY expires OFFSET 0) lapsed,
            LATERAL (
                SELECT ctid FROM leases WHERE key_hash = s.key_hash AND token_hash = lapsed.token_hash AND expires <= s.t
                FOR UPDATE SKIP LOCKED
            ) l LIMIT step_size()));
        GET DIAGNOSTICS ended = ROW_COUNT;
        s.unfinished := s.unfinished OR ended = step_size();
        s := read_holders(s);
    END IF;

    -- This must come second. Otherwise a guarded transaction could commit in between, and
    -- the key would be freed with its record unseen.
    IF publish(s.key_hash, s.t) THEN
        SELECT dismiss_to INTO s.dismiss_to FROM queues WHERE key_hash = s.key_hash;
    END IF;
    RETURN s;
END $$;

-- Reports whether a request insists on a limit other than the holders'.
CREATE FUNCTION {schema}.contradicts(s {schema}.step, own_limit bigint, resizable boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT (s.mode = 'permits' AND own_limit <> s.permits AND resizable IS NOT TRUE) IS TRUE
$$;

-- Reports whether the holders leave room for a request.
CREATE FUNCTION {schema}.fits(s {schema}.step, want {schema}.mode, own_limit bigint, own_weight bigint, resizable boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT s.mode IS NULL OR s.mode = want AND NOT s.draining AND (want = 'shared' OR want = 'permits'
        AND NOT {schema}.contradicts(s, own_limit, resizable) AND s.weight + own_weight <= least(own_limit, s.permits))
$$;

-- Reports whether some request or other would fit.
CREATE FUNCTION {schema}.have_room(s {schema}.step) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT s.mode IS NULL OR NOT s.draining AND (s.mode = 'shared' OR s.mode = 'permits' AND s.weight < s.permits)
$$;

CREATE FUNCTION {schema}.add_to_totals(l {schema}.leases, weight_sign integer, more_claims integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    more_weight bigint := CASE WHEN l.mode = 'permits' THEN weight_sign * l.weight ELSE 0 END;
    own_limit bigint := coalesce(l.permits, 0);
    emptied boolean;
BEGIN
    IF more_weight = 0 AND more_claims = 0 THEN
        RETURN;
    END IF;
    INSERT INTO {schema}.totals AS sums (key_hash, permits, weight, claims) VALUES (l.key_hash, own_limit, more_weight, more_claims)
    ON CONFLICT (key_hash, permits) DO UPDATE SET weight = sums.weight + more_weight, claims = sums.claims + more_claims
    RETURNING weight = 0 AND claims = 0 INTO emptied;
    IF emptied THEN
        DELETE FROM {schema}.totals WHERE key_hash = l.key_hash AND permits = own_limit;
    END IF;
END $$;

-- The trigger that keeps shares and totals right. A lease's limit and weight never
-- change, and a renewal leaves totals alone.
CREATE FUNCTION {schema}.track_shares() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    was boolean := (OLD.mode <> 'exclusive') IS TRUE;
    stays boolean := (NEW.mode <> 'exclusive') IS TRUE;
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        DELETE FROM {schema}.shares;
        DELETE FROM {schema}.totals;
        RETURN NULL;
    END IF;
    IF was THEN
        DELETE FROM {schema}.shares
        WHERE key_hash = OLD.key_hash AND fence = OLD.fence AND token_hash = OLD.token_hash AND expires = OLD.expires;
    END IF;
    IF stays THEN
        INSERT INTO {schema}.shares (key_hash, fence, token_hash, expires) VALUES (NEW.key_hash, NEW.fence, NEW.token_hash, NEW.expires);
    END IF;
    PERFORM {schema}.add_to_totals(CASE WHEN stays THEN NEW ELSE OLD END, stays::integer - was::integer,
        (stays AND NEW.state = 'claimed')::integer - (was AND OLD.state = 'claimed')::integer);
    RETURN NULL;
END $$;
