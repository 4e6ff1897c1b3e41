-- Version 5 tells a key's watchers of its first waiter, keeps fingerprints with the records
-- of Once, and reads those records for Result. It locks no table, so it holds up no request.

-- As before, join_queue takes a place, or keeps the one that the token has.
CREATE OR REPLACE FUNCTION {schema}.join_queue(s {schema}.step, r {schema}.request, own_attempt bigint) RETURNS {schema}.step
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO waiters (key_hash, token_hash, key, metadata, attempt, channel, wake, mode, permits, weight, resizable, once)
    VALUES (r.key_hash, r.token_hash, r.key, r.metadata, own_attempt, r.channel, r.wake,
        r.mode, r.permits, r.weight, r.resizable IS TRUE, r.once IS TRUE)
    ON CONFLICT (token_hash) DO NOTHING;
    IF FOUND THEN
        s.waiters := s.waiters + 1;
        IF s.waiters = 1 THEN
            PERFORM announce(r.key_hash);
        END IF;
    ELSE
        UPDATE waiters SET metadata = r.metadata, attempt = own_attempt, channel = r.channel, wake = r.wake,
            mode = r.mode, permits = r.permits, weight = r.weight, resizable = r.resizable IS TRUE, once = r.once IS TRUE
        WHERE token_hash = r.token_hash AND attempt <= own_attempt;
    END IF;
    RETURN s;
END $$;
