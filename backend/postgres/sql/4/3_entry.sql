-- As before, run applies each batch in a transaction of its own.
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
    SELECT 4
$$;

-- apply works with its owner's rights, so what is new must belong to that role even if
-- another runs this migration.
DO $$
DECLARE
    owner regrole := (SELECT proowner FROM pg_catalog.pg_proc WHERE oid = '{schema}.apply'::regproc);
    name text;
BEGIN
    EXECUTE format('ALTER TABLE {schema}.recordings OWNER TO %s', owner);
    FOREACH name IN ARRAY ARRAY[
        'recording_life', 'guard_and_record', 'copy_recording', 'publish', 'sweep_recordings',
        'expire_holders', 'record_answers', 'do_release', 'do_sweep', 'op_acquire'
    ] LOOP
        EXECUTE format('ALTER FUNCTION {schema}.%I OWNER TO %s', name, owner);
    END LOOP;
END $$;
