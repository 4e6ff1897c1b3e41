// Package redisstore keeps locks in Redis. It is the one implementation of the
// protocol, which the adapters redisv9, rueidis and redigo connect to their
// clients, so a lock taken through one excludes the others.
//
// Programs import it for its options. To adapt another client, implement
// [Conn] and call [New].
//
// An operation is sent at once while the line is idle. Those that arrive while
// others are in flight share the next script call, so throughput rises with
// concurrency and a lone caller waits for nothing.
package redisstore

import (
	"context"
	"fmt"
	"sync"

	"github.com/locker/locker/backend"
)

// Store is a [backend.Backend] with every feature. It has nothing to close,
// and never closes its Redis client.
type Store struct {
	config
	conn      Conn
	namespace string // the prefix of our own keys and channels
	counter   string // the fence counter of the unsharded layout

	lanes  *lanes  // for the one server, or while a Cluster's masters are unknown
	routes *routes // nil unless the client is a Cluster's

	ops           sync.Pool
	deadline      sharedDeadline
	subscriptions sync.Map // address to *subscription
}

// New returns a store for a single server, a Sentinel group or a proxy. If conn is
// nil or an option is wrong, every operation returns [backend.ErrInvalid].
func New(conn Conn, opts ...Option) *Store {
	s := &Store{conn: conn}
	for _, opt := range opts {
		opt(&s.config)
	}
	s.ops.New = func() any { return &op{done: make(chan struct{}, 1)} }
	if conn == nil {
		s.invalid = fmt.Errorf("%w: the Redis client is nil", backend.ErrInvalid)
	}
	s.namespace = s.prefix + backend.ReservedPrefix
	s.counter = s.namespace + "fence"
	s.lanes = s.newLanes(false)
	return s
}

// NewCluster is [New] for a Conn that routes commands to the masters of a
// Redis Cluster. It implies [WithSharding].
func NewCluster(conn Conn, opts ...Option) *Store {
	s := New(conn, opts...)
	s.sharded, s.lanes, s.routes = true, s.newLanes(true), new(routes)
	return s
}

// Features implements [backend.Backend].
func (s *Store) Features() backend.Features {
	return backend.Features{
		Fences: true, MinFence: true, Metadata: true, Tombstones: true, Linger: true,
		Shared: true, Permits: true, Once: true,
		Listen: s.listen, Transfer: s.transfer, Inspect: s.inspect, Break: s.evict,
	}
}

// Acquire implements [backend.Backend].
func (s *Store) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	out := s.do(ctx, s.acquireOp(&req))
	if out.err != nil {
		return backend.AcquireResult{}, out.err
	}
	reply, err := parseAcquire(out.line)
	switch {
	case err != nil:
		return backend.AcquireResult{}, err
	case reply.permits != 0:
		return backend.AcquireResult{}, fmt.Errorf("%w: %.100q is held with %d permits, not %d",
			backend.ErrInvalid, req.Key, reply.permits, req.Mode.Permits)
	case reply.Outcome == backend.Granted && out.unconfirmed != nil:
		return backend.AcquireResult{Abandon: !isRedirect(out.unconfirmed)}, out.unconfirmed
	case reply.Outcome == backend.Busy && reply.ahead >= 0:
		reply.Recheck = s.recheck(req.Place, reply.ahead, reply.soon)
	}
	return reply.AcquireResult, nil
}

// Extend implements [backend.Backend].
func (s *Store) Extend(ctx context.Context, req backend.ExtendRequest) error {
	return s.do(ctx, s.extendOp(&req)).status()
}

// Release implements [backend.Backend].
func (s *Store) Release(ctx context.Context, req backend.ReleaseRequest) error {
	out := s.do(ctx, s.releaseOp(&req))
	if !isMigrating(out.err) || req.Remember > 0 {
		return out.status()
	}
	// While a slot migrates, only a script with one key can run. The waiters'
	// own timers then stand in for the hand-off.
	if req.Tombstone && s.do(ctx, s.buryOp(&req)).status() != nil {
		return out.err
	}
	return s.do(ctx, s.bareReleaseOp(&req)).status()
}

func (s *Store) transfer(ctx context.Context, req backend.TransferRequest) (int64, error) {
	out := s.do(ctx, s.transferOp(&req))
	if out.err != nil || out.line == replyLost {
		return 0, out.status()
	}
	if out.unconfirmed != nil {
		return 0, out.unconfirmed
	}
	return parseFence(out.line)
}

func (s *Store) inspect(ctx context.Context, req backend.InspectRequest) (backend.State, error) {
	out := s.do(ctx, s.inspectOp(&req))
	if out.err != nil {
		return backend.State{}, out.err
	}
	return parseState(out.line)
}

func (s *Store) evict(ctx context.Context, req backend.BreakRequest) error {
	return s.do(ctx, s.evictOp(&req)).status()
}
