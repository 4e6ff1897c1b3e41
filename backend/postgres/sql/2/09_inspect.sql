-- Describes a key. Leases that are over are left out unless with_guarded is set, which is
-- right only after expire_holders.
CREATE FUNCTION {schema}.describe_key(k bytea, with_guarded boolean, t timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN jsonb_build_object(
        'holders', (
            SELECT jsonb_agg(jsonb_build_object(
                'fence', fence, 'ttl', time_left(expires, t), 'mode', mode, 'permits', permits, 'weight', weight,
                'released', state = 'released', 'claimed', state = 'claimed', 'metadata', metadata) ORDER BY fence)
            FROM leases WHERE key_hash = k AND (with_guarded OR expires > t)),
        'waiters', (SELECT CASE WHEN due > t - address_memory() THEN length END FROM queues WHERE key_hash = k),
        'record', (
            SELECT CASE WHEN expires > t THEN jsonb_build_object('fence', fence, 'ttl', time_left(expires, t)) END
            FROM records WHERE key_hash = k));
END $$;

CREATE FUNCTION {schema}.do_inspect(r {schema}.request, t timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    IF (begin_step(r.key_hash, t, 0)).unfinished THEN
        RETURN '{"outcome": "deferred"}';
    END IF;
    RETURN jsonb_build_object('outcome', 'ok', 'states', jsonb_build_array(describe_key(r.key_hash, true, t)));
END $$;

-- Looks at the next r.count keys, in order of their hashes, and describes those that start
-- with r.key. The operation list goes through the keys that have leases, and list_records
-- through those that have a record.
--
-- It locks no key, and so cannot publish a recording. It shows one that is not yet published
-- as the key's record, which is what the next request for that key will find.
CREATE FUNCTION {schema}.do_list(r {schema}.request, t timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    prefix bytea := coalesce(r.key, '');
    l record;
    last bytea := coalesce(r.after, '');
    unpublished jsonb;
    state jsonb;
    states jsonb[] := '{}';
    size bigint := 0;
BEGIN
    FOR i IN 1 .. r.count LOOP
        IF r.op = 'list' THEN
            SELECT key_hash, key INTO l FROM leases WHERE key_hash > last ORDER BY key_hash LIMIT 1;
        ELSE
            SELECT key_hash, key INTO l FROM (
                (SELECT key_hash, key FROM records WHERE key_hash > last ORDER BY key_hash LIMIT 1)
                UNION ALL (SELECT key_hash, key FROM recordings WHERE key_hash > last ORDER BY key_hash LIMIT 1)
            ) candidates ORDER BY key_hash, key NULLS LAST LIMIT 1;
        END IF;
        last := l.key_hash;
        EXIT WHEN NOT FOUND;
        CONTINUE WHEN substr(l.key, 1, length(prefix)) IS DISTINCT FROM prefix; -- a record of version 1 has no key
        -- This is read before records, so that a recording that is published in between is not missed.
        SELECT jsonb_build_object('record', CASE WHEN expires > t THEN jsonb_build_object('fence', fence, 'ttl', time_left(expires, t)) END)
        INTO unpublished FROM recordings WHERE key_hash = l.key_hash AND NOT published ORDER BY position DESC LIMIT 1;
        state := describe_key(l.key_hash, false, t) || jsonb_build_object('key', l.key) || coalesce(unpublished, '{}');
        CONTINUE WHEN state -> (CASE r.op WHEN 'list' THEN 'holders' ELSE 'record' END) = 'null';
        states := states || state;
        size := size + pg_column_size(state);
        EXIT WHEN size > 1 << 20;
    END LOOP;
    RETURN jsonb_build_object('outcome', 'ok', 'states', states, 'after', last);
END $$;

CREATE FUNCTION {schema}.do_waiters(r {schema}.request, t timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN jsonb_build_object('outcome', 'ok', 'waiters', (
        SELECT jsonb_agg(jsonb_build_object(
            'mode', mode, 'permits', permits, 'weight', weight, 'metadata', metadata, 'waited', time_left(t, joined)) ORDER BY position)
        FROM (SELECT * FROM waiters WHERE key_hash = r.key_hash ORDER BY position LIMIT r.count) head
        WHERE (SELECT due > t - address_memory() FROM queues WHERE key_hash = r.key_hash)));
END $$;

-- Ends the leases that have one of r.fences, and tells r.channel of r.key. Finding none is
-- a failure only for the operation break_fence.
CREATE FUNCTION {schema}.do_break(r {schema}.request, t timestamptz, delay_left bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    s {schema}.step := begin_step(r.key_hash, t, delay_left);
    token bytea;
    broken boolean := false;
BEGIN
    IF s.unfinished THEN
        RETURN '{"outcome": "deferred"}';
    END IF;
    FOR token IN
        SELECT s.token_hash WHERE s.mode = 'exclusive'
        UNION ALL
        SELECT (SELECT token_hash FROM shares WHERE key_hash = r.key_hash AND fence = wanted ORDER BY token_hash LIMIT 1)
        FROM unnest(r.fences) wanted
    LOOP
        UPDATE leases SET expires = '-infinity' WHERE key_hash = r.key_hash AND token_hash = token AND fence = ANY (r.fences);
        broken := broken OR FOUND;
    END LOOP;
    IF broken THEN
        PERFORM announce(r.key_hash), pg_notify(r.channel, encode(r.key, 'hex'));
    ELSIF r.op = 'break_fence' THEN
        RETURN '{"outcome": "lost"}';
    END IF;
    s := hand_off(expire_holders(s));
    RETURN jsonb_build_object('outcome', 'ok', 'due', s.unfinished);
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

-- Deletes the record that has r.fence, after the notes of the waiters that it found.
CREATE FUNCTION {schema}.do_forget(r {schema}.request, t timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    max_rows CONSTANT integer := 16 * step_size();
    deleted integer;
BEGIN
    IF (SELECT fence = r.fence AND expires > t FROM records WHERE key_hash = r.key_hash) THEN
        DELETE FROM dismissed_waiters WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM dismissed_waiters WHERE key_hash = r.key_hash LIMIT max_rows FOR UPDATE SKIP LOCKED));
        GET DIAGNOSTICS deleted = ROW_COUNT;
        IF deleted = max_rows THEN
            RETURN '{"outcome": "deferred"}';
        END IF;
        DELETE FROM records WHERE key_hash = r.key_hash;
    END IF;
    RETURN '{"outcome": "ok"}';
END $$;
