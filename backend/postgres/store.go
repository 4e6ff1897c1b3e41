package postgres

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
	"github.com/locker/locker/internal/store/epochs"
	"github.com/locker/locker/internal/store/rounds"
	"github.com/locker/locker/internal/store/sqlconn"
)

// Store is a [backend.Backend] with every feature. It is safe for concurrent
// use, and clients may share it.
type Store struct {
	config
	invalid error // if set, the answer to every call, and the rest is unset

	open     context.Context // ends at Close
	close    context.CancelFunc
	conns    connections
	listener *listener      // nil for NewSQL
	advancer *rounds.Worker // so that no heartbeat or request waits for advanceDue
	sweeps   sweeps
	epochs   epochs.Memory

	requests, renewals, heartbeats *batch.Batcher[*call] // one for each lane
}

// connections is how a store reaches the server: by a [pool] of its own, or as a [borrower].
type connections interface {
	// call runs the schema's procedure on param, whose first transaction has so many
	// requests. Its error has a class of the backend contract.
	call(ctx context.Context, l lane, requests int, param []byte) ([]byte, error)
	// wait returns when the store, which must be closed, has no connection left.
	wait()
}

// New returns a store in the database of pool, whose schema [Migrate] must have
// brought up to date. It sends nothing. If an argument is wrong, every call
// returns locker.ErrInvalid.
//
// The store takes only its configuration from pool. It makes connections of its
// own, so that renewals go on when the application has used up the pool. It has two
// at rest; see [WithMaxConns].
func New(pool *pgxpool.Pool, opts ...Option) *Store {
	s := new(Store)
	if s.config, s.invalid = configure(opts); s.invalid != nil {
		return s
	}
	if pool == nil {
		s.invalid = errNilPool
		return s
	}
	s.start(s.requestConns())
	own := newPool(s.open, &s.config, newDialer(pool.Config()).connect)
	s.conns, s.listener = own, newListener(own)
	return s
}

// NewSQL is [New] for database/sql, with any driver for PostgreSQL. It has the same
// schema and the same locks, so the two kinds of store can run side by side.
//
// The store borrows connections from db. It keeps one, so that renewals go on when the
// application has used up the rest, unless db may open only one. It cannot listen for
// notifications, so its waiters poll, and keep their order.
//
// The store cannot see the server's warnings either. So if an operator cancels one of its
// statements while that waits for a synchronous standby, the commit counts as confirmed.
func NewSQL(db *sql.DB, opts ...Option) *Store {
	s := new(Store)
	if s.config, s.invalid = configure(opts); s.invalid != nil {
		return s
	}
	if db == nil {
		s.invalid = errNilDB
		return s
	}
	s.start(borrowedRequestConns)
	s.conns = &borrower{config: &s.config, runner: sqlconn.New(db)}
	return s
}

// start opens the store, with so many connections for ordinary requests.
func (s *Store) start(requestConns int) {
	s.open, s.close = context.WithCancel(context.Background())
	s.advancer = rounds.New(s.open, s.advanceDue)
	s.requests = s.newLane(laneRequests, requestConns)
	s.renewals = s.newLane(laneRenewals, renewalConns)
	s.heartbeats = s.newLane(laneHeartbeats, heartbeatConns)
}

// Close closes the store's own connections and gives back those that it has borrowed.
// It never closes the pool or the sql.DB. Close its clients first, or the locks that
// they hold are left to lapse.
func (s *Store) Close() error {
	if s.invalid == nil {
		s.close()
		s.listener.wait()
		s.advancer.Wait()
		s.conns.wait()
	}
	return nil
}

// Features implements [backend.Backend].
func (s *Store) Features() backend.Features {
	features := backend.Features{
		Fences: true, MinFence: true, Metadata: true, Tombstones: true, Linger: true,
		Shared: true, Permits: true, Weights: true, Resizable: true, Once: true, Values: true,
		Fingerprints: true, WatchQueue: true,

		Listen: s.listen, QueueHeartbeat: s.queueHeartbeat, ListenBreaks: s.listenBreaks, Watch: s.watch,
		Transfer: s.transfer, Downgrade: s.downgrade, Reserve: s.reserve,
		Inspect: s.inspect, List: s.listHeld, ListRecords: s.listRecords, Waiters: s.waiters,
		Break: s.breakSeen, BreakFence: s.breakFence, Forget: s.forget, Result: s.result,
		Batch: &backend.Batch{Of: s, Acquire: s.acquireAll, Extend: s.extendAll, Release: s.releaseAll},
	}
	if s.lockDelay > 0 {
		features.Heartbeat = s.heartbeat
	}
	return features
}
