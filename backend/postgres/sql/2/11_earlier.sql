-- What keeps the clients of version 1 working, during a deploy.

-- The apply of version 1 is about to be replaced, so copy it under another name.
DO $$
BEGIN
    EXECUTE format(
        'CREATE FUNCTION {schema}.apply_earlier(batch jsonb) RETURNS jsonb LANGUAGE plpgsql SET search_path = {schema}, pg_temp AS %L',
        (SELECT prosrc FROM pg_catalog.pg_proc WHERE oid = '{schema}.apply'::regproc));
END $$;

-- Applies a batch from a client of version 1. Its functions hand no key to this version's
-- waiters. So each key that the batch may have freed is made due at once, and the next
-- heartbeat has it handed on.
CREATE FUNCTION {schema}.serve_earlier(batch jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    answer CONSTANT jsonb := apply_earlier(batch);
    t CONSTANT timestamptz := clock();
    k bytea;
BEGIN
    FOR k IN
        SELECT DISTINCT r.key_hash FROM jsonb_to_recordset(batch) r (op text, key_hash bytea)
        WHERE r.op <> 'extend' AND (SELECT true FROM queues WHERE key_hash = r.key_hash)
    LOOP
        UPDATE queues SET due = least(due, t) WHERE key_hash = k;
    END LOOP;
    RETURN answer;
END $$;

-- The acquire of version 1 knows nothing of recordings, and looks for a record before it
-- deletes a lapsed lease. So this wrapper publishes any recording afterwards and looks again.
-- If there is a record now, recall takes back any grant.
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
