-- Version 2 adds the fingerprint of the record that a transaction wrote under a lease.
-- Every statement but the first may run again. That one then fails, and changes nothing.

-- This waits for the guarded transactions that are open, and holds up all but renewals meanwhile.
ALTER TABLE locker_guards ADD COLUMN fingerprint VARBINARY(64);

-- locker_load, with the fingerprint after the value. That procedure stays for earlier clients.
CREATE PROCEDURE IF NOT EXISTS locker_load_2(
    bytes64 LONGTEXT CHARACTER SET ascii, wanted_addresses JSON, wanted_mail JSON, wanted_keys JSON, wanted_parts JSON, wanted_entries JSON
) SQL SECURITY INVOKER
BEGIN
    DECLARE bytes LONGBLOB DEFAULT FROM_BASE64(bytes64);
    DECLARE t, i, leases, places, marks BIGINT DEFAULT 0;
    DECLARE own_server VARBINARY(400);
    DECLARE only BINARY(32);
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; RESIGNAL; END;
    CALL locker_begin(t, own_server);

    SELECT t, own_server, @@innodb_flush_log_at_trx_commit IN (1, 3) AND (NOT @@log_bin OR @@sync_binlog = 1),
        fence, silence_began, grace_ends, marker,
        IF(wanted_addresses IS NULL AND wanted_keys IS NULL, NULL, (SELECT MAX(heard) FROM locker_addresses)),
        IF(wanted_mail IS NULL, NULL, (SELECT MIN(due) FROM locker_keys WHERE waiting = 1))
    FROM locker_state WHERE id = 1;

    IF wanted_addresses IS NOT NULL THEN
        SELECT a.address, a.heard, a.beat, a.epoch
        FROM JSON_TABLE(wanted_addresses, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]')) v
        STRAIGHT_JOIN locker_addresses a FORCE INDEX (PRIMARY) ON a.address = SUBSTRING(bytes, v.at, v.size);
    END IF;

    IF wanted_mail IS NOT NULL THEN
        SELECT m.address, m.token, m.attempt, m.beat, m.name
        FROM JSON_TABLE(wanted_mail, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', age BIGINT PATH '$[2]')) v
        STRAIGHT_JOIN locker_mail m FORCE INDEX (PRIMARY) ON m.address = SUBSTRING(bytes, v.at, v.size) AND m.posted > t - v.age
        LIMIT 4096;
    END IF;

    IF wanted_keys IS NOT NULL THEN
        SELECT k.hash, k.version, k.waiting, k.due, k.booked, k.state, k.name,
            IF(LENGTH(k.token) AND k.pos >= 0, 1, NULL), k.token, k.pos, k.fence, NULL, k.data, g.recorded, g.value, g.fingerprint, NULL, NULL, NULL
        FROM JSON_TABLE(wanted_keys, '$[*]' COLUMNS (at INT PATH '$[0]')) v
        STRAIGHT_JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = SUBSTRING(bytes, v.at, 32)
        LEFT JOIN locker_guards g FORCE INDEX (PRIMARY) ON g.hash = IF(LENGTH(k.token) AND k.pos >= 0, k.hash, NULL) AND g.token = k.token
        UNION ALL
        SELECT e.hash, NULL, 0, 0, 0, NULL, NULL, e.kind, e.token, e.pos, e.fence, e.address, e.data, NULL, NULL, NULL, a.heard, a.beat, a.epoch
        FROM JSON_TABLE(wanted_keys, '$[*]' COLUMNS (at INT PATH '$[0]')) v
        STRAIGHT_JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = SUBSTRING(bytes, v.at, 32)
        STRAIGHT_JOIN locker_entries e FORCE INDEX (PRIMARY) ON e.hash = IF(k.small, k.hash, NULL)
        LEFT JOIN locker_addresses a FORCE INDEX (PRIMARY) ON a.address = e.address;
    END IF;

    WHILE i < JSON_LENGTH(wanted_parts) DO
        SET i = i + 1;
        SELECT SUBSTRING(bytes, v.at, 32), v.most_leases, v.most_places, v.most_marks INTO only, leases, places, marks
        FROM JSON_TABLE(wanted_parts, '$[*]' COLUMNS (
            n FOR ORDINALITY, at INT PATH '$[0]', most_leases INT PATH '$[1]', most_places INT PATH '$[2]', most_marks INT PATH '$[3]')) v
        WHERE v.n = i;

        SELECT k.hash, k.version, k.waiting, k.due, k.booked, k.state, k.name,
            IF(LENGTH(k.token) AND k.pos >= 0, 1, NULL), k.token, k.pos, k.fence, NULL, k.data, g.recorded, g.value, g.fingerprint, NULL, NULL, NULL
        FROM locker_keys k
        LEFT JOIN locker_guards g FORCE INDEX (PRIMARY) ON g.hash = IF(LENGTH(k.token) AND k.pos >= 0, k.hash, NULL) AND g.token = k.token
        WHERE k.hash = only
        UNION ALL
        SELECT e.hash, NULL, 0, 0, 0, NULL, NULL, e.kind, e.token, e.pos, e.fence, e.address, e.data, NULL, NULL, NULL, a.heard, a.beat, a.epoch
        FROM (
            (SELECT kind, token FROM locker_entries FORCE INDEX (by_pos) WHERE hash = only AND kind = 1 ORDER BY pos LIMIT leases)
            UNION (SELECT kind, token FROM locker_entries FORCE INDEX (by_pos) WHERE hash = only AND kind = 2 ORDER BY pos LIMIT places)
            UNION (SELECT kind, token FROM locker_entries FORCE INDEX (by_pos) WHERE hash = only AND kind = 3 ORDER BY pos LIMIT marks)
            UNION (SELECT kind, token FROM locker_entries FORCE INDEX (by_pos) WHERE hash = only AND kind = 4 ORDER BY pos LIMIT marks)
            UNION SELECT v.kind, CAST(SUBSTRING(bytes, v.at, v.size) AS CHAR(64) CHARACTER SET ascii) FROM JSON_TABLE(wanted_entries, '$[*]' COLUMNS (
                at INT PATH '$[0]', size INT PATH '$[1]', kind TINYINT PATH '$[2]', part INT PATH '$[3]')) v WHERE v.part = i
        ) wanted
        STRAIGHT_JOIN locker_entries e FORCE INDEX (PRIMARY) ON e.hash = only AND e.kind = wanted.kind AND e.token = wanted.token
        LEFT JOIN locker_addresses a FORCE INDEX (PRIMARY) ON a.address = e.address;
    END WHILE;
    COMMIT AND NO CHAIN NO RELEASE;
END;

-- Gives a fingerprint to the record that locker_guard has just written in the caller's transaction.
CREATE PROCEDURE IF NOT EXISTS locker_fingerprint(
    hash64 LONGTEXT CHARACTER SET ascii, token64 LONGTEXT CHARACTER SET ascii, fingerprint64 LONGTEXT CHARACTER SET ascii
) SQL SECURITY INVOKER
BEGIN
    DECLARE own_hash BINARY(32) DEFAULT FROM_BASE64(hash64);
    DECLARE own_token VARBINARY(64) DEFAULT FROM_BASE64(token64);
    UPDATE locker_guards SET fingerprint = FROM_BASE64(fingerprint64) WHERE hash = own_hash AND token = own_token;
END;

UPDATE locker_state SET schema_version = GREATEST(schema_version, 2) WHERE id = 1;
