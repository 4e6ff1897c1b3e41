CREATE OR REPLACE FUNCTION {schema}.schema_version() RETURNS integer
LANGUAGE sql STABLE AS $$
    SELECT 5
$$;

-- apply works with its owner's rights, so what is new must belong to that role even if
-- another runs this migration.
DO $$
DECLARE
    owner regrole := (SELECT proowner FROM pg_catalog.pg_proc WHERE oid = '{schema}.apply'::regproc);
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['writer_of', 'fingerprint_of', 'add_recording', 'do_once', 'do_result'] LOOP
        EXECUTE format('ALTER FUNCTION {schema}.%I OWNER TO %s', name, owner);
    END LOOP;
END $$;
