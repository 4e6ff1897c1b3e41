-- apply works with its owner's rights, so what is new must belong to that role even if
-- another runs this migration.
DO $$
DECLARE
    owner regrole := (SELECT proowner FROM pg_catalog.pg_proc WHERE oid = '{schema}.apply'::regproc);
    name text;
BEGIN
    EXECUTE format('ALTER TYPE {schema}.step OWNER TO %s', owner);
    FOREACH name IN ARRAY ARRAY['queues', 'waiters', 'dismissed_waiters', 'addresses', 'wakeups', 'pulse', 'shares', 'totals'] LOOP
        EXECUTE format('ALTER TABLE {schema}.%I OWNER TO %s', name, owner);
    END LOOP;
    FOREACH name IN ARRAY ARRAY[
        'clock', 'step_size', 'address_life', 'address_memory', 'silence', 'address', 'raise_address', 'epoch_after',
        'change_epoch', 'hear', 'spared_since', 'post_wake', 'do_heartbeat', 'read_holders', 'expire_holders', 'contradicts',
        'fits', 'have_room', 'add_to_totals', 'track_shares', 'drop_dead', 'store_queue', 'begin_step', 'leave_queue',
        'dismiss', 'dismiss_found', 'advance_queue', 'until_due', 'schedule', 'hand_off', 'do_advance', 'refuse',
        'join_queue', 'record_answers', 'grant_lease', 'do_acquire', 'do_renewals', 'do_release', 'do_transfer',
        'do_downgrade', 'release_unwanted', 'acquire_free', 'describe_key', 'do_inspect', 'do_list', 'do_waiters',
        'do_break', 'do_forget', 'do_sweep', 'apply_earlier', 'serve_earlier', 'defer_all', 'lock_keys', 'do_requests'
    ] LOOP
        EXECUTE format('ALTER FUNCTION {schema}.%I OWNER TO %s', name, owner);
    END LOOP;
END $$;

-- Only the rest holds up requests, so it comes last. Adding a trigger waits for those that
-- are under way, though not for guards, and new ones wait behind it. If that takes long, it
-- lets them pass and tries again.
DO $$
DECLARE
    own_timeout CONSTANT text := current_setting('lock_timeout');
BEGIN
    PERFORM set_config('lock_timeout', '200ms', true);
    FOR attempt IN 1 .. 100 LOOP
        BEGIN
            LOCK {schema}.leases IN SHARE ROW EXCLUSIVE MODE;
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
