package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
	"github.com/locker/locker/internal/store/epochs"
	"github.com/locker/locker/internal/store/sqlconn"
)

// Store is a [backend.Backend] with every feature. It is safe for concurrent use, and clients
// may share it.
type Store struct {
	config
	invalid error // if set, the answer to every call, and the rest is unset

	db      *sql.DB
	dialect dialect
	server  serverDialect // nil for a database that has no server, and so no failover
	conns   *sqlconn.Runner

	// Each key belongs to one lane, which has one batch in flight. So a store's own requests
	// never lose to each other, and one lane works while the other waits for its commit.
	lanes      [2]*batch.Batcher[*call]
	renewals   *batch.Batcher[*renewal]
	heartbeats *batch.Batcher[*heartbeat]

	epochs    epochs.Memory
	calm      atomic.Pointer[calmServer] // nil before the first load, and during a lock delay
	listeners listeners
	upkeep    upkeep
}

// NewMySQL returns a store in db's database on MySQL 8.0.29 or MariaDB 10.6, or later.
// [Store.Migrate] must have brought its schema up to date. NewMySQL sends nothing. If an argument
// is wrong, every call returns locker.ErrInvalid.
//
// From its first request until Close, the store keeps one of db's connections, so that renewals
// go on when the application has used up the rest. It keeps none if db is limited to one.
func NewMySQL(db *sql.DB, opts ...Option) *Store { return newStore(db, mysql{}, sqlconn.New, opts) }

// NewSQLite is [NewMySQL] for a file of SQLite 3.24 or later, which any number of processes on one
// machine may share. SQLite has one writer at a time, so no lock is taken, renewed or released while
// a transaction of the application's is writing. Without a write-ahead log, that goes for reading too.
func NewSQLite(db *sql.DB, opts ...Option) *Store {
	return newStore(db, newSQLite(), sqlconn.NewEmbedded, opts)
}

func newStore(db *sql.DB, d dialect, newRunner func(*sql.DB) *sqlconn.Runner, opts []Option) *Store {
	s := new(Store)
	if s.config, s.invalid = configure(opts); s.invalid != nil {
		return s
	}
	if db == nil {
		s.invalid = fmt.Errorf("%w: the *sql.DB is nil", backend.ErrInvalid)
		return s
	}
	s.db, s.dialect, s.conns = db, d, newRunner(db)
	s.server, _ = d.(serverDialect)
	for i := range s.lanes {
		booked := make(slots)
		s.lanes[i] = newBatcher(func(ctx context.Context, calls []*call) error { return s.sendCalls(ctx, booked, calls) }, 1)
	}
	s.renewals, s.heartbeats = newBatcher(s.sendRenewals, 2), newBatcher(s.sendHeartbeats, 2)
	s.upkeep.init(func() { s.workOff(dueKeys{waiting: true}, forAdvance) })
	return s
}

// Close gives the store's connections back, and leaves the DB open. Close its clients first, or
// the locks that they hold are left to lapse.
func (s *Store) Close() error {
	if s.invalid == nil {
		s.upkeep.finish()
		s.conns.Close()
		s.upkeep.wait()
	}
	return nil
}

// Features implements [backend.Backend].
func (s *Store) Features() backend.Features {
	return backend.Features{
		Fences: true, MinFence: true, Metadata: true, Tombstones: true, Linger: true,
		Shared: true, Permits: true, Weights: true, Resizable: true, Once: true, Values: true,
		Fingerprints: true, WatchQueue: true,

		Listen: s.listen, QueueHeartbeat: s.queueHeartbeat, Heartbeat: s.holderHeartbeat, ListenBreaks: s.listenBreaks, Watch: s.watch,
		Transfer: s.transfer, Downgrade: s.downgrade, Reserve: s.reserve,
		Inspect: s.inspect, List: s.listHeld, ListRecords: s.listRecords, Waiters: s.waiters,
		Break: s.breakSeen, BreakFence: s.breakFence, Forget: s.forget, Result: s.result,
		Batch: &backend.Batch{Of: s, Acquire: s.acquireAll, Extend: s.extendAll, Release: s.releaseAll},
	}
}
