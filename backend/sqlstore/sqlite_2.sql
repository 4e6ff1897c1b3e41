-- Version 2 adds the fingerprint of the record that a transaction wrote under a lease.
ALTER TABLE locker_entries ADD COLUMN fingerprint TEXT;

UPDATE locker_state SET schema_version = 2;
