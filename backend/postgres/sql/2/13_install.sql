-- apply works with its owner's rights, so what is new must belong to that role even if
-- another runs this migration.
DO $$
DECLARE
    owner regrole := (SELECT proowner FROM pg_catalog.pg_proc WHERE oid = '{schema}.apply'::regproc);
    own_schema CONSTANT oid := (SELECT pronamespace FROM pg_catalog.pg_proc WHERE oid = '{schema}.apply'::regproc);
    migrator CONSTANT oid := (SELECT oid FROM pg_catalog.pg_roles WHERE rolname = current_user);
    object text;
BEGIN
    FOR object IN
        SELECT 'TYPE {schema}.step'
        UNION ALL
        SELECT 'TABLE ' || oid::regclass FROM pg_catalog.pg_class
        WHERE relnamespace = own_schema AND relkind = 'r' AND relowner = migrator AND relowner <> owner
        UNION ALL
        SELECT 'ROUTINE ' || oid::regprocedure FROM pg_catalog.pg_proc
        WHERE pronamespace = own_schema AND proowner = migrator AND proowner <> owner
    LOOP
        EXECUTE format('ALTER %s OWNER TO %s', object, owner);
    END LOOP;
END $$;

-- The remaining statements lock tables that requests use, so they come last. Taking those locks
-- waits for the requests that are under way, though not for guards, and new requests wait
-- behind it. If that takes long, the migration lets them pass and tries again.
DO $$
DECLARE
    own_timeout CONSTANT text := current_setting('lock_timeout');
BEGIN
    PERFORM set_config('lock_timeout', '200ms', true);
    FOR attempt IN 1 .. 100 LOOP
        BEGIN
            LOCK {schema}.leases IN SHARE ROW EXCLUSIVE MODE;
            LOCK {schema}.records IN ACCESS EXCLUSIVE MODE;
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            IF attempt = 100 THEN
                RAISE;
            END IF;
            PERFORM pg_sleep(0.4);
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', own_timeout, true);
END $$;

-- The key itself, so that records can be listed. A client of version 1 leaves it null.
ALTER TABLE {schema}.records ADD COLUMN key bytea;

CREATE TRIGGER track_insert AFTER INSERT ON {schema}.leases
FOR EACH ROW WHEN (NEW.mode <> 'exclusive') EXECUTE FUNCTION {schema}.track_shares();
CREATE TRIGGER track_update AFTER UPDATE OF fence, expires, state, mode, token_hash ON {schema}.leases
FOR EACH ROW WHEN (NEW.mode <> 'exclusive') EXECUTE FUNCTION {schema}.track_shares();
CREATE TRIGGER track_delete AFTER DELETE ON {schema}.leases
FOR EACH ROW WHEN (OLD.mode <> 'exclusive') EXECUTE FUNCTION {schema}.track_shares();
CREATE TRIGGER track_truncate AFTER TRUNCATE ON {schema}.leases
EXECUTE FUNCTION {schema}.track_shares();

INSERT INTO {schema}.shares (key_hash, fence, token_hash, expires)
SELECT key_hash, fence, token_hash, expires FROM {schema}.leases WHERE mode <> 'exclusive';

INSERT INTO {schema}.totals (key_hash, permits, weight, claims)
SELECT key_hash, coalesce(permits, 0), coalesce(sum(weight) FILTER (WHERE mode = 'permits'), 0), count(*) FILTER (WHERE state = 'claimed')
FROM {schema}.leases WHERE mode = 'permits' OR mode = 'shared' AND state = 'claimed' GROUP BY 1, 2;
