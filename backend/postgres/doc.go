// Package postgres keeps locks in PostgreSQL, where they survive a crash and a
// failover to a synchronous standby. Another standby may lack the latest locks, so
// after a failover new grants wait until their holders have stopped; see
// [WithLockDelay].
//
// [Migrate] creates the schema, and [New] returns a store for locker.New.
// [MigrateSQL] and [NewSQL] do the same for database/sql. A lock is a row, not a
// session, so holding it or waiting for it takes no connection, and poolers such
// as PgBouncer work in transaction mode.
//
// [Store.Guard] ties a transaction to a lock: it fails unless the lock is held,
// and from then until the transaction ends nobody else is granted the key. Not
// even a holder that freezes can write late. [Store.Record] also writes the record
// of Once in that transaction, so that the work commits exactly once.
package postgres
