-- Version 1 of the schema, for MySQL and MariaDB. Times are microseconds since 1970, by the
-- server's clock. The columns named state, data and marker are the client's own encoding.
-- Every statement may run again, and from several processes at once.

-- One row, for what all keys share.
CREATE TABLE IF NOT EXISTS locker_state (
    id             TINYINT NOT NULL PRIMARY KEY,
    schema_version INT NOT NULL,
    fence          BIGINT NOT NULL DEFAULT 0, -- the largest version of any key whose row was deleted
    silence_began  BIGINT NOT NULL DEFAULT 0, -- the latest time when no waiting client was heard
    grace_ends     BIGINT NOT NULL DEFAULT 0,
    marker         BLOB -- which server clients last saw, and since when
) ENGINE = InnoDB;

-- A key, by its SHA-256. A commit changes the key and its entries only if the version is
-- still the one that its client loaded.
CREATE TABLE IF NOT EXISTS locker_keys (
    hash      BINARY(32) NOT NULL PRIMARY KEY,
    version   BIGINT NOT NULL DEFAULT 0, -- no less than the key's last fence; 0 before its first commit
    waiting   BOOLEAN NOT NULL,          -- it has a queue
    due       BIGINT NOT NULL,           -- when some client is to advance or sweep it
    small     BOOLEAN NOT NULL DEFAULT 0, -- it has rows in locker_entries, and so few that a load reads them all
    booked    BIGINT NOT NULL DEFAULT 0, -- the end of the last slot that a client has booked, after losing to others
    nonce     BIGINT NOT NULL DEFAULT 0, -- of the last shortcut that took it
    state     MEDIUMBLOB,
    name      BLOB NOT NULL,
    -- Most keys have one lease and nothing else. So a new lease goes here if there is none,
    -- and only otherwise in locker_entries. An exclusive lease is thus always here. There is none if
    -- the token is empty or pos is -1, which lets a shortcut change the row without changing its size.
    token     VARBINARY(64),
    pos       BIGINT NOT NULL DEFAULT 0,
    fence     BIGINT NOT NULL DEFAULT 0,
    data      BLOB,
    INDEX by_due (waiting, due)
) ENGINE = InnoDB;

-- The parts of a key: 1 is a lease, 2 a place in its queue, 3 a tombstone, 4 a waiter that a
-- record of Once has found, and 5 that record's value.
CREATE TABLE IF NOT EXISTS locker_entries (
    hash    BINARY(32) NOT NULL,
    kind    TINYINT NOT NULL,
    token   VARBINARY(64) NOT NULL,
    pos     BIGINT NOT NULL, -- a place's position, or else the entry's end
    fence   BIGINT NOT NULL, -- of a lease that can be renewed, or 0
    address VARBINARY(64),   -- of a place's client
    data    MEDIUMBLOB NOT NULL,
    PRIMARY KEY (hash, kind, token),
    INDEX by_pos (hash, kind, pos)
) ENGINE = InnoDB;

-- A row for each lease, which guarded transactions lock. No renewal touches it. A lease ends
-- only in a commit that could lock this row without waiting.
CREATE TABLE IF NOT EXISTS locker_guards (
    hash        BINARY(32) NOT NULL,
    token       VARBINARY(64) NOT NULL,
    fence       BIGINT NOT NULL,           -- the lease's first
    recorded    BIGINT NOT NULL DEFAULT 0, -- the end of the record that such a transaction wrote
    value       MEDIUMBLOB,
    fingerprint VARBINARY(64),
    PRIMARY KEY (hash, token)
) ENGINE = InnoDB;

-- The clients that wait.
CREATE TABLE IF NOT EXISTS locker_addresses (
    address VARBINARY(64) NOT NULL PRIMARY KEY,
    heard   BIGINT NOT NULL,
    beat    BIGINT NOT NULL,
    epoch   BIGINT NOT NULL,
    INDEX by_heard (heard)
) ENGINE = InnoDB;

-- Their wake-ups, until they report them as received. The address * has the notices of breaks.
CREATE TABLE IF NOT EXISTS locker_mail (
    address VARBINARY(64) NOT NULL,
    token   VARBINARY(64) NOT NULL,
    attempt BIGINT NOT NULL,
    beat    BIGINT NOT NULL,
    posted  BIGINT NOT NULL,
    name    BLOB NOT NULL, -- of the key
    PRIMARY KEY (address, token)
) ENGINE = InnoDB;

-- Each of the next procedures is one whole transaction, so none stays open while its client is
-- frozen. A list arrives as JSON rows of numbers, in the order of the rows that it locks, or as null
-- if it is empty. Strings are slow to read from JSON, so all are in the one parameter bytes. A row's
-- own strings lie there one after another, from its first number on. A parameter whose name ends in
-- 64 is in base64, since a server may convert any parameter from one character set to another.
--
-- The tables are often almost empty, and then the optimizer would rather scan them and lock
-- every row. So each join names its order and its index.

-- Starts such a transaction, whatever the session's settings, and says when and where.
CREATE PROCEDURE IF NOT EXISTS locker_begin(OUT t BIGINT, OUT own_server VARBINARY(400)) SQL SECURITY INVOKER
BEGIN
    -- What a replica knows is old, so it must not even say that a lease is lost.
    IF CONCAT(@@read_only) NOT IN ('0', 'OFF') THEN
        SIGNAL SQLSTATE '25006' SET MESSAGE_TEXT = 'the server is read-only', MYSQL_ERRNO = 1290;
    END IF;
    COMMIT AND NO CHAIN NO RELEASE;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    START TRANSACTION;
    -- The middle of a UUID_SHORT is the second in which the server started.
    SET t = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)),
        own_server = CONCAT_WS(' ', (UUID_SHORT() >> 24) & 4294967295, @@server_id, @@port, @@hostname);
END;

-- Returns these results:
--   - the shared state
--   - the wanted addresses, and then the wanted mail, if those lists are not null
--   - the wanted keys with the entries of those that are small, if that list is not null
--   - for each wanted part, its key with the first entries of each kind and the part's wanted entries
-- A key is one row with its own lease, and each entry is another that has no version.
CREATE PROCEDURE IF NOT EXISTS locker_load(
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

-- Writes what a client has worked out from a load. Each key is in one of 63 buckets, and a bucket is
-- lost, whole, if any of its keys or leases is not as it was loaded. The results have these rows:
--   - for each checked key that has booked a slot, its number and the slot's end
--   - for each checked guard that is locked, its number and 0
--   - last, the time and the lost buckets as bits
CREATE PROCEDURE IF NOT EXISTS locker_commit(
    loaded_from64 LONGTEXT CHARACTER SET ascii, bytes64 LONGTEXT CHARACTER SET ascii,
    new_keys JSON, checked_keys JSON, checked_leases JSON, checked_guards JSON,
    put_keys JSON, dropped_keys JSON, put_entries JSON, dropped_entries JSON, put_guards JSON, put_addresses JSON, put_mail JSON, dropped_mail JSON,
    new_silence_began BIGINT, new_grace_ends BIGINT, booking_limit BIGINT
) SQL SECURITY INVOKER
body: BEGIN
    DECLARE t, last_fence, lost, also_lost BIGINT DEFAULT 0;
    DECLARE own_server VARBINARY(400);
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; RESIGNAL; END;
    CALL locker_begin(t, own_server);
    IF own_server <> FROM_BASE64(loaded_from64) THEN
        COMMIT AND NO CHAIN NO RELEASE;
        SELECT 0, -1;
        LEAVE body;
    END IF;
    SET @locker_bytes = FROM_BASE64(bytes64); -- MariaDB would write out a parameter's whole value for each mention of it

    -- If any key is new, this has them all, so that they are still locked in order.
    IF new_keys IS NOT NULL THEN
        INSERT INTO locker_keys (hash, name, waiting, due)
        SELECT SUBSTRING(@locker_bytes, v.at, 32), SUBSTRING(@locker_bytes, v.at + 32, v.size), 0, v.first_due
        FROM JSON_TABLE(new_keys, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', first_due BIGINT PATH '$[2]')) v
        ON DUPLICATE KEY UPDATE version = version;
        SELECT fence INTO last_fence FROM locker_state WHERE id = 1;
    END IF;

    IF checked_keys IS NOT NULL THEN
        -- A key that was loaded as absent may have come and gone since. If so, the last fence shows it.
        -- A lease that was loaded as lapsed may have been renewed, which changes no version.
        SELECT BIT_OR(IF(k.version = v.loaded AND v.pos IN (0, k.pos) AND (v.loaded > 0 OR v.base >= last_fence), 0, 1 << v.bucket))
        INTO lost FROM JSON_TABLE(checked_keys, '$[*]' COLUMNS (
            at INT PATH '$[0]', bucket INT PATH '$[1]', base BIGINT PATH '$[3]', pos BIGINT PATH '$[4]', loaded BIGINT PATH '$[5]')) v
        LEFT JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = SUBSTRING(@locker_bytes, v.at, 32)
        FOR UPDATE /*!80000 OF k */;
        IF lost <> 0 THEN
            /*M! SET STATEMENT sql_safe_updates = 0 FOR */
            UPDATE JSON_TABLE(checked_keys, '$[*]' COLUMNS (at INT PATH '$[0]', bucket INT PATH '$[1]', slot_time BIGINT PATH '$[2]')) v
            STRAIGHT_JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = SUBSTRING(@locker_bytes, v.at, 32)
            SET k.booked = v.slot_time + IF(k.booked BETWEEN t AND t + booking_limit, k.booked, t)
            WHERE lost >> v.bucket & 1;
            SELECT v.n, k.booked FROM JSON_TABLE(checked_keys, '$[*]' COLUMNS (n FOR ORDINALITY, at INT PATH '$[0]', bucket INT PATH '$[1]')) v
            STRAIGHT_JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = SUBSTRING(@locker_bytes, v.at, 32)
            WHERE lost >> v.bucket & 1;
        END IF;
    END IF;

    IF checked_leases IS NOT NULL THEN
        SELECT BIT_OR(IF(e.pos = v.pos, 0, 1 << v.bucket)) INTO also_lost
        FROM JSON_TABLE(checked_leases, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', bucket INT PATH '$[2]', pos BIGINT PATH '$[3]')) v
        LEFT JOIN locker_entries e FORCE INDEX (PRIMARY)
            ON e.hash = SUBSTRING(@locker_bytes, v.at, 32) AND e.kind = 1 AND e.token = SUBSTRING(@locker_bytes, v.at + 32, v.size)
        WHERE NOT lost >> v.bucket & 1
        FOR UPDATE /*!80000 OF e */;
        SET lost = lost | also_lost;
    END IF;

    IF checked_guards IS NOT NULL THEN
        SELECT BIT_OR(IF(g.recorded = v.recorded, 0, 1 << v.bucket)) INTO also_lost
        FROM JSON_TABLE(checked_guards, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', bucket INT PATH '$[2]', recorded BIGINT PATH '$[4]')) v
        LEFT JOIN locker_guards g FORCE INDEX (PRIMARY) ON g.hash = SUBSTRING(@locker_bytes, v.at, 32) AND g.token = SUBSTRING(@locker_bytes, v.at + 32, v.size)
        WHERE NOT lost >> v.bucket & 1
        FOR UPDATE /*!80000 OF g */ SKIP LOCKED;
        IF also_lost <> 0 THEN
            SELECT v.n, 0 FROM JSON_TABLE(checked_guards, '$[*]' COLUMNS (n FOR ORDINALITY, at INT PATH '$[0]', size INT PATH '$[1]', bucket INT PATH '$[2]')) v
            LEFT JOIN locker_guards g FORCE INDEX (PRIMARY) ON g.hash = SUBSTRING(@locker_bytes, v.at, 32) AND g.token = SUBSTRING(@locker_bytes, v.at + 32, v.size)
            WHERE also_lost >> v.bucket & 1 AND g.fence IS NULL
            LIMIT 1024 FOR UPDATE /*!80000 OF g */ SKIP LOCKED;
            SET lost = lost | also_lost;
        END IF;
        /*M! SET STATEMENT sql_safe_updates = 0 FOR */
        DELETE g FROM JSON_TABLE(checked_guards, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', bucket INT PATH '$[2]', ends INT PATH '$[3]')) v
        STRAIGHT_JOIN locker_guards g FORCE INDEX (PRIMARY) ON g.hash = SUBSTRING(@locker_bytes, v.at, 32) AND g.token = SUBSTRING(@locker_bytes, v.at + 32, v.size)
        WHERE v.ends AND NOT lost >> v.bucket & 1;
    END IF;

    -- Here and in put_entries, a lease that stays held keeps any renewal since the load.
    IF put_keys IS NOT NULL THEN
        INSERT INTO locker_keys (hash, token, data, state, small, waiting, fence, pos, due, version, name)
        SELECT SUBSTRING(@locker_bytes, v.at, 32), SUBSTRING(@locker_bytes, v.at + 32, v.size), SUBSTRING(@locker_bytes, v.at + 32 + v.size, v.data_size),
            SUBSTRING(@locker_bytes, v.at + 32 + v.size + v.data_size, v.state_size), v.flags & 1, v.flags >> 1,
            v.new_fence, v.new_pos, v.new_due, v.new_version, 0
        FROM JSON_TABLE(put_keys, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', data_size INT PATH '$[2]', state_size INT PATH '$[3]',
            bucket INT PATH '$[4]', flags INT PATH '$[5]', new_fence BIGINT PATH '$[6]', new_pos BIGINT PATH '$[7]', new_due BIGINT PATH '$[8]',
            new_version BIGINT PATH '$[9]', own_slot BIGINT PATH '$[10]')) v
        WHERE NOT lost >> v.bucket & 1
        ON DUPLICATE KEY UPDATE pos = IF(token = VALUES(token) AND fence > 0 AND VALUES(fence) > 0, GREATEST(pos, VALUES(pos)), VALUES(pos)),
            token = VALUES(token), data = VALUES(data), state = VALUES(state), small = VALUES(small), waiting = VALUES(waiting),
            fence = VALUES(fence), due = VALUES(due), version = VALUES(version), booked = IF(booked = v.own_slot, 0, booked);
    END IF;

    IF dropped_entries IS NOT NULL THEN
        /*M! SET STATEMENT sql_safe_updates = 0 FOR */
        DELETE e FROM JSON_TABLE(dropped_entries, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', bucket INT PATH '$[2]', kind INT PATH '$[3]')) v
        STRAIGHT_JOIN locker_entries e FORCE INDEX (PRIMARY)
            ON e.hash = SUBSTRING(@locker_bytes, v.at, 32) AND e.kind = v.kind AND e.token = SUBSTRING(@locker_bytes, v.at + 32, v.size)
        WHERE NOT lost >> v.bucket & 1;
    END IF;

    IF put_entries IS NOT NULL THEN
        INSERT INTO locker_entries (hash, token, address, data, kind, pos, fence)
        SELECT SUBSTRING(@locker_bytes, v.at, 32), SUBSTRING(@locker_bytes, v.at + 32, v.size), IF(v.address_size, SUBSTRING(@locker_bytes, v.at + 32 + v.size, v.address_size), NULL),
            SUBSTRING(@locker_bytes, v.at + 32 + v.size + v.address_size, v.data_size), v.new_kind, v.new_pos, v.new_fence
        FROM JSON_TABLE(put_entries, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', address_size INT PATH '$[2]', data_size INT PATH '$[3]',
            bucket INT PATH '$[4]', new_kind INT PATH '$[5]', new_pos BIGINT PATH '$[6]', new_fence BIGINT PATH '$[7]')) v
        WHERE NOT lost >> v.bucket & 1
        ON DUPLICATE KEY UPDATE pos = IF(fence > 0 AND VALUES(fence) > 0, GREATEST(pos, VALUES(pos)), VALUES(pos)),
            fence = VALUES(fence), address = VALUES(address), data = VALUES(data);
    END IF;

    IF put_guards IS NOT NULL THEN
        INSERT INTO locker_guards (hash, token, fence)
        SELECT SUBSTRING(@locker_bytes, v.at, 32), SUBSTRING(@locker_bytes, v.at + 32, v.size), v.fence
        FROM JSON_TABLE(put_guards, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', bucket INT PATH '$[2]', fence BIGINT PATH '$[3]')) v
        WHERE NOT lost >> v.bucket & 1;
    END IF;

    IF put_addresses IS NOT NULL THEN
        INSERT INTO locker_addresses (address, heard, beat, epoch)
        SELECT SUBSTRING(@locker_bytes, v.at, v.size), v.new_heard, v.new_beat, v.new_epoch FROM JSON_TABLE(put_addresses, '$[*]' COLUMNS (
            at INT PATH '$[0]', size INT PATH '$[1]', new_heard BIGINT PATH '$[2]', new_beat BIGINT PATH '$[3]', new_epoch BIGINT PATH '$[4]')) v
        ON DUPLICATE KEY UPDATE heard = GREATEST(heard, v.new_heard), beat = GREATEST(beat, v.new_beat), epoch = GREATEST(epoch, v.new_epoch);
    END IF;

    IF put_mail IS NOT NULL THEN
        INSERT INTO locker_mail (name, token, address, attempt, beat, posted)
        SELECT k.name, SUBSTRING(@locker_bytes, v.at + 32, v.size), SUBSTRING(@locker_bytes, v.at + 32 + v.size, v.address_size), v.new_attempt, v.new_beat, t
        FROM JSON_TABLE(put_mail, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', address_size INT PATH '$[2]',
            bucket INT PATH '$[3]', new_attempt BIGINT PATH '$[4]', new_beat BIGINT PATH '$[5]')) v
        STRAIGHT_JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = SUBSTRING(@locker_bytes, v.at, 32)
        WHERE NOT lost >> v.bucket & 1
        ON DUPLICATE KEY UPDATE attempt = v.new_attempt, beat = v.new_beat, posted = t;
    END IF;

    IF dropped_mail IS NOT NULL THEN
        /*M! SET STATEMENT sql_safe_updates = 0 FOR */
        DELETE m FROM JSON_TABLE(dropped_mail, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', address_size INT PATH '$[2]', attempt BIGINT PATH '$[3]')) v
        STRAIGHT_JOIN locker_mail m FORCE INDEX (PRIMARY)
            ON m.token = SUBSTRING(@locker_bytes, v.at, v.size) AND m.address = SUBSTRING(@locker_bytes, v.at + v.size, v.address_size)
        WHERE m.attempt <= v.attempt;
    END IF;

    IF dropped_keys IS NOT NULL THEN
        /*M! SET STATEMENT sql_safe_updates = 0 FOR */
        DELETE k FROM JSON_TABLE(dropped_keys, '$[*]' COLUMNS (at INT PATH '$[0]', bucket INT PATH '$[1]')) v
        STRAIGHT_JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = SUBSTRING(@locker_bytes, v.at, 32)
        WHERE NOT lost >> v.bucket & 1;
        SELECT MAX(v.version) INTO last_fence FROM JSON_TABLE(dropped_keys, '$[*]' COLUMNS (version BIGINT PATH '$[2]')) v;
        UPDATE locker_state SET fence = GREATEST(fence, last_fence) WHERE id = 1;
    END IF;
    IF new_grace_ends > 0 THEN
        UPDATE locker_state SET silence_began = new_silence_began, grace_ends = new_grace_ends WHERE id = 1 AND grace_ends < new_grace_ends;
    END IF;
    COMMIT AND NO CHAIN NO RELEASE;
    SELECT t, lost;
END;

-- Most acquires find their key empty, and most releases leave it so. This answers those with no
-- load, on a server whose marker the client knows. The states of a key that is empty, and that has
-- only one lease, are given. The results have these rows:
--   - for each acquire that it has left alone, its number and 0
--   - last, the fence of all its grants, and the buckets of the releases that it has left alone, as bits
CREATE PROCEDURE IF NOT EXISTS locker_shortcut(
    known_server64 LONGTEXT CHARACTER SET ascii, known_marker64 LONGTEXT CHARACTER SET ascii,
    no_lease64 LONGTEXT CHARACTER SET ascii, one_lease64 LONGTEXT CHARACTER SET ascii,
    own_nonce BIGINT, first_sweep BIGINT, latest_sweep BIGINT, bytes64 LONGTEXT CHARACTER SET ascii, acquires JSON, acquire_count INT, releases JSON
) SQL SECURITY INVOKER
body: BEGIN
    DECLARE no_lease VARBINARY(64) DEFAULT FROM_BASE64(no_lease64);
    DECLARE one_lease VARBINARY(64) DEFAULT FROM_BASE64(one_lease64);
    DECLARE t, lost BIGINT DEFAULT 0;
    DECLARE own_server VARBINARY(400);
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; RESIGNAL; END;
    CALL locker_begin(t, own_server);
    SET @locker_bytes = FROM_BASE64(bytes64);

    IF acquires IS NOT NULL THEN
        INSERT INTO locker_keys (hash, token, data, name, pos, fence, version, state, nonce, waiting, due)
        SELECT SUBSTRING(@locker_bytes, v.at, 32), SUBSTRING(@locker_bytes, v.at + 32, v.size), SUBSTRING(@locker_bytes, v.at + 32 + v.size, v.data_size),
            SUBSTRING(@locker_bytes, v.at + 32 + v.size + v.data_size, v.name_size), t + v.ttl, t, t, one_lease, own_nonce, 0, t + first_sweep
        FROM JSON_TABLE(acquires, '$[*]' COLUMNS (
            at INT PATH '$[0]', size INT PATH '$[1]', data_size INT PATH '$[2]', name_size INT PATH '$[3]', ttl BIGINT PATH '$[4]')) v
        ON DUPLICATE KEY UPDATE nonce = IF(state = no_lease AND version < t AND booked <= t, own_nonce, nonce),
            token = IF(nonce = own_nonce, VALUES(token), token), data = IF(nonce = own_nonce, VALUES(data), data), pos = IF(nonce = own_nonce, VALUES(pos), pos),
            fence = IF(nonce = own_nonce, t, fence), version = IF(nonce = own_nonce, t, version), state = IF(nonce = own_nonce, one_lease, state);
    END IF;

    IF NOT EXISTS (
        SELECT 1 FROM locker_state WHERE id = 1 AND marker = FROM_BASE64(known_marker64) AND own_server = FROM_BASE64(known_server64) AND fence < t
    ) THEN
        ROLLBACK AND NO CHAIN NO RELEASE;
        SELECT 0, -1;
        LEAVE body;
    END IF;

    IF acquires IS NOT NULL THEN
        INSERT INTO locker_guards (hash, token, fence)
        SELECT k.hash, k.token, t FROM JSON_TABLE(acquires, '$[*]' COLUMNS (at INT PATH '$[0]')) v
        STRAIGHT_JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = SUBSTRING(@locker_bytes, v.at, 32)
        WHERE k.nonce = own_nonce;
        IF ROW_COUNT() < acquire_count THEN
            SELECT v.n, 0 FROM JSON_TABLE(acquires, '$[*]' COLUMNS (n FOR ORDINALITY, at INT PATH '$[0]')) v
            STRAIGHT_JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = SUBSTRING(@locker_bytes, v.at, 32)
            WHERE k.nonce <> own_nonce;
        END IF;
    END IF;

    -- These come second and wait for no row, so that keys are still locked in order.
    IF releases IS NOT NULL THEN
        SELECT BIT_OR(IF(g.recorded = 0, 0, 1 << v.bucket)) INTO lost
        FROM JSON_TABLE(releases, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', bucket INT PATH '$[2]')) v
        LEFT JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = SUBSTRING(@locker_bytes, v.at, 32)
        LEFT JOIN locker_guards g FORCE INDEX (PRIMARY) ON g.token = k.token AND g.hash = IF(
            k.token = SUBSTRING(@locker_bytes, v.at + 32, v.size) AND k.state = one_lease AND k.fence > 0 AND k.pos > t AND k.booked <= t, k.hash, NULL)
        FOR UPDATE /*!80000 OF k, g */ SKIP LOCKED;

        /*M! SET STATEMENT sql_safe_updates = 0 FOR */
        DELETE g FROM JSON_TABLE(releases, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', bucket INT PATH '$[2]')) v
        STRAIGHT_JOIN locker_guards g FORCE INDEX (PRIMARY) ON g.hash = SUBSTRING(@locker_bytes, v.at, 32) AND g.token = SUBSTRING(@locker_bytes, v.at + 32, v.size)
        WHERE NOT lost >> v.bucket & 1;

        INSERT INTO locker_keys (hash, waiting, due, name)
        SELECT SUBSTRING(@locker_bytes, v.at, 32), 0, 0, 0 FROM JSON_TABLE(releases, '$[*]' COLUMNS (at INT PATH '$[0]', bucket INT PATH '$[2]')) v
        WHERE NOT lost >> v.bucket & 1
        ON DUPLICATE KEY UPDATE pos = -1, fence = 0, state = no_lease,
            version = GREATEST(version + 1, t), due = LEAST(due, t + latest_sweep);
    END IF;
    COMMIT AND NO CHAIN NO RELEASE;
    SELECT t, lost;
END;

-- Renews leases. It checks no version, so it never loses to other clients. It returns the leases
-- that are held, each with whether it now lasts long enough.
CREATE PROCEDURE IF NOT EXISTS locker_extend(bytes64 LONGTEXT CHARACTER SET ascii, renewals JSON) SQL SECURITY INVOKER
BEGIN
    DECLARE bytes LONGBLOB DEFAULT FROM_BASE64(bytes64);
    DECLARE t, later BIGINT;
    DECLARE own_server VARBINARY(400);
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; RESIGNAL; END;
    CALL locker_begin(t, own_server);
    /*M! SET STATEMENT sql_safe_updates = 0 FOR */
    UPDATE JSON_TABLE(renewals, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', ttl BIGINT PATH '$[2]', fence BIGINT PATH '$[3]')) v
    STRAIGHT_JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = SUBSTRING(bytes, v.at, 32)
    SET k.pos = GREATEST(k.pos, t + v.ttl)
    WHERE k.token = SUBSTRING(bytes, v.at + 32, v.size) AND k.pos > t AND k.fence > 0 AND v.fence IN (0, k.fence);
    IF ROW_COUNT() < JSON_LENGTH(renewals) THEN
        /*M! SET STATEMENT sql_safe_updates = 0 FOR */
        UPDATE JSON_TABLE(renewals, '$[*]' COLUMNS (at INT PATH '$[0]', size INT PATH '$[1]', ttl BIGINT PATH '$[2]', fence BIGINT PATH '$[3]')) v
        STRAIGHT_JOIN locker_entries e FORCE INDEX (PRIMARY) ON e.hash = SUBSTRING(bytes, v.at, 32) AND e.kind = 1 AND e.token = SUBSTRING(bytes, v.at + 32, v.size)
        SET e.pos = GREATEST(e.pos, t + v.ttl)
        WHERE e.pos > t AND e.fence > 0 AND v.fence IN (0, e.fence);
    END IF;
    COMMIT AND NO CHAIN NO RELEASE;

    CALL locker_begin(later, own_server);
    SELECT v.n, COALESCE(e.pos, k.pos) >= t + v.ttl
    FROM JSON_TABLE(renewals, '$[*]' COLUMNS (n FOR ORDINALITY, at INT PATH '$[0]', size INT PATH '$[1]', ttl BIGINT PATH '$[2]', fence BIGINT PATH '$[3]')) v
    STRAIGHT_JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = SUBSTRING(bytes, v.at, 32)
    LEFT JOIN locker_entries e FORCE INDEX (PRIMARY) ON e.hash = k.hash AND e.kind = 1 AND e.token = SUBSTRING(bytes, v.at + 32, v.size)
    WHERE (e.token IS NOT NULL OR k.token = SUBSTRING(bytes, v.at + 32, v.size))
        AND COALESCE(e.pos, k.pos) > t AND COALESCE(e.fence, k.fence) > 0 AND v.fence IN (0, COALESCE(e.fence, k.fence));
    COMMIT AND NO CHAIN NO RELEASE;
END;

-- Returns keys that have been due for some time, and puts them off so that no other client takes
-- them too. It also deletes the addresses and the mail that are older than forget_after, unless that is 0.
CREATE PROCEDURE IF NOT EXISTS locker_take_due(with_queue INT, due_for BIGINT, most INT, put_off BIGINT, forget_after BIGINT) SQL SECURITY INVOKER
BEGIN
    DECLARE t, later BIGINT;
    DECLARE own_server VARBINARY(400);
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; RESIGNAL; END;
    CALL locker_begin(t, own_server);
    /*M! SET STATEMENT sql_safe_updates = 0 FOR */
    UPDATE (
        SELECT hash FROM locker_keys FORCE INDEX (by_due) WHERE waiting = with_queue AND due <= t - due_for
        ORDER BY due LIMIT most FOR UPDATE SKIP LOCKED
    ) taken STRAIGHT_JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = taken.hash
    SET k.due = t + put_off;
    COMMIT AND NO CHAIN NO RELEASE;

    CALL locker_begin(later, own_server);
    IF forget_after > 0 THEN
        /*M! SET STATEMENT sql_safe_updates = 0 FOR */
        DELETE a FROM (SELECT address FROM locker_addresses WHERE heard < t - forget_after LIMIT 4096 FOR UPDATE SKIP LOCKED) old
        STRAIGHT_JOIN locker_addresses a FORCE INDEX (PRIMARY) ON a.address = old.address;
        /*M! SET STATEMENT sql_safe_updates = 0 FOR */
        DELETE m FROM (SELECT address, token FROM locker_mail WHERE posted < t - forget_after LIMIT 4096 FOR UPDATE SKIP LOCKED) old
        STRAIGHT_JOIN locker_mail m FORCE INDEX (PRIMARY) ON m.address = old.address AND m.token = old.token;
    END IF;
    SELECT hash FROM locker_keys FORCE INDEX (by_due) WHERE waiting = with_queue AND due = t + put_off;
    COMMIT AND NO CHAIN NO RELEASE;
END;

-- Returns the names of the next keys, or of the next that have leases, in the order of their hashes.
CREATE PROCEDURE IF NOT EXISTS locker_list(after64 LONGTEXT CHARACTER SET ascii, most INT, leased BOOLEAN) SQL SECURITY INVOKER
BEGIN
    DECLARE after_hash VARBINARY(32) DEFAULT COALESCE(FROM_BASE64(after64), x'00');
    DECLARE t BIGINT;
    DECLARE own_server VARBINARY(400);
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; RESIGNAL; END;
    CALL locker_begin(t, own_server);
    IF leased THEN
        SELECT k.name FROM (SELECT DISTINCT hash FROM locker_guards WHERE hash > after_hash ORDER BY hash LIMIT most) held
        STRAIGHT_JOIN locker_keys k FORCE INDEX (PRIMARY) ON k.hash = held.hash ORDER BY held.hash;
    ELSE
        SELECT name FROM locker_keys FORCE INDEX (PRIMARY) WHERE hash > after_hash ORDER BY hash LIMIT most;
    END IF;
    COMMIT AND NO CHAIN NO RELEASE;
END;

-- Replaces the marker, unless another client has.
CREATE PROCEDURE IF NOT EXISTS locker_mark(
    loaded_from64 LONGTEXT CHARACTER SET ascii, loaded64 LONGTEXT CHARACTER SET ascii, replacement64 LONGTEXT CHARACTER SET ascii
) SQL SECURITY INVOKER
BEGIN
    DECLARE t BIGINT;
    DECLARE own_server VARBINARY(400);
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; RESIGNAL; END;
    CALL locker_begin(t, own_server);
    UPDATE locker_state SET marker = FROM_BASE64(replacement64)
    WHERE id = 1 AND marker <=> FROM_BASE64(loaded64) AND own_server = FROM_BASE64(loaded_from64);
    COMMIT AND NO CHAIN NO RELEASE;
END;

-- Ties the caller's own transaction to a lease, and writes the record of Once if remember is
-- positive. It returns 1 if the lease is there, and 0 if it is not in the transaction's snapshot.
CREATE PROCEDURE IF NOT EXISTS locker_guard(
    hash64 LONGTEXT CHARACTER SET ascii, token64 LONGTEXT CHARACTER SET ascii, own_fence BIGINT,
    idle_seconds INT, remember BIGINT, value64 LONGTEXT CHARACTER SET ascii, fingerprint64 LONGTEXT CHARACTER SET ascii
) SQL SECURITY INVOKER
BEGIN
    DECLARE own_hash BINARY(32) DEFAULT FROM_BASE64(hash64);
    DECLARE own_token VARBINARY(64) DEFAULT FROM_BASE64(token64);
    DECLARE held INT;
    IF CONCAT(@@read_only) NOT IN ('0', 'OFF') THEN
        SIGNAL SQLSTATE '25006' SET MESSAGE_TEXT = 'the server is read-only', MYSQL_ERRNO = 1290;
    END IF;
    SAVEPOINT locker_guard;
    -- A snapshot from before the grant may lack the last holder's writes.
    SELECT COUNT(*) INTO held FROM locker_guards WHERE hash = own_hash AND token = own_token AND (fence <= own_fence OR own_fence = 0);
    IF held AND remember > 0 THEN
        UPDATE locker_guards SET value = FROM_BASE64(value64), fingerprint = FROM_BASE64(fingerprint64),
            recorded = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + remember
        WHERE hash = own_hash AND token = own_token AND (fence <= own_fence OR own_fence = 0);
    END IF;
    IF held THEN
        SELECT COUNT(*) INTO held FROM locker_guards WHERE hash = own_hash AND token = own_token AND (fence <= own_fence OR own_fence = 0)
        LOCK IN SHARE MODE;
    END IF;
    -- Locking a row that is not there locks the gap around it, which holds up grants of other keys.
    -- If the guard is the transaction's first statement, this unlocks it.
    IF NOT held THEN
        ROLLBACK TO SAVEPOINT locker_guard;
    END IF;
    -- Only MariaDB can end a transaction that is idle, and only by a setting of the session.
    /*M! IF idle_seconds > 0 AND @@idle_transaction_timeout NOT BETWEEN 1 AND idle_seconds THEN
        SET SESSION idle_transaction_timeout = idle_seconds; END IF; */
    SELECT held;
END;

INSERT INTO locker_state (id, schema_version) VALUES (1, 1) ON DUPLICATE KEY UPDATE schema_version = GREATEST(schema_version, 1);
