package postgres

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
)

// Store is a [backend.Backend] with every feature. It is safe for concurrent
// use, and clients may share it.
type Store struct {
	config
	invalid error // if set, the answer to every call, and the rest is unset

	open     context.Context // ends at Close
	close    context.CancelFunc
	pool     *pool
	listener *listener
	advancer advancer
	sweeps   sweeps
	epochs   epochs

	requests, renewals, heartbeats *batch.Batcher[*call] // one for each lane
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
	s.open, s.close = context.WithCancel(context.Background())
	s.pool = newPool(s.open, &s.config, newDialer(pool.Config()).connect)
	s.listener = newListener(s.pool)
	s.requests = s.newLane(laneRequests, s.requestConns())
	s.renewals = s.newLane(laneRenewals, renewalConns)
	s.heartbeats = s.newLane(laneHeartbeats, heartbeatConns)
	return s
}

// Close closes the store's own connections, and never the pool. Close its
// clients first, or the locks that they hold are left to lapse.
func (s *Store) Close() error {
	if s.invalid == nil {
		s.close()
		s.listener.wait()
		s.advancer.wait()
		s.pool.wait()
	}
	return nil
}

// Features implements [backend.Backend].
func (s *Store) Features() backend.Features {
	features := backend.Features{
		Fences: true, MinFence: true, Metadata: true, Tombstones: true, Linger: true,
		Shared: true, Permits: true, Weights: true, Resizable: true, Once: true, Values: true,

		Listen: s.listen, QueueHeartbeat: s.queueHeartbeat, ListenBreaks: s.listenBreaks, Watch: s.watch,
		Transfer: s.transfer, Downgrade: s.downgrade, Reserve: s.reserve,
		Inspect: s.inspect, List: s.list, Waiters: s.waiters,
		Break: s.breakSeen, BreakFence: s.breakFence, Forget: s.forget,
		Batch: &backend.Batch{Of: s, Acquire: s.acquireAll, Extend: s.extendAll, Release: s.releaseAll},
	}
	if s.lockDelay > 0 {
		features.Heartbeat = s.heartbeat
	}
	return features
}
