// Package sqlstore keeps locks in MySQL, MariaDB or SQLite, through the [database/sql.DB] that
// an application already has. It imports no driver.
//
// [NewMySQL] and [NewSQLite] return a store for locker.New, and [Store.Migrate] creates its
// tables. A lock is a row, not a session, so holding it or waiting for it takes no connection.
//
// [Store.Guard] ties a transaction to a lock: it fails unless the lock is held, and from then
// until the transaction ends nobody else is granted the key. [Store.Record] also writes the
// record of Once in that transaction, so that the work happens exactly once.
package sqlstore
