// Package redisstore keeps locks in Redis. It is the one implementation of the
// protocol, which the adapters redisv9, rueidis, valkeygo and redigo connect to
// their clients, so a lock taken through one excludes the others.
//
// Programs import it for its options. To adapt another client, implement
// [Conn] and call [New].
//
// An operation is sent at once if no other is in flight. Those that arrive while
// others are in flight share the next script call, so throughput rises with
// concurrency and a lone caller waits for nothing.
package redisstore

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
	"github.com/locker/locker/internal/store/notices"
)

// Store is a [backend.Backend] with every feature. It has nothing to close,
// and never closes its Redis client.
type Store struct {
	config
	conn      Conn
	redialer  Redialer // conn, if it is one
	namespace string   // the prefix of our own keys and channels
	counter   string   // the fence counter of the unsharded layout
	waiting   string   // the partition of that layout

	node   *node   // for the one server, or while a Cluster's masters are unknown
	routes *routes // nil unless the client is a Cluster's

	ops     sync.Pool
	servers servers
	hub     *notices.Hub
	direct  direct
	checks  checks

	lastTerms atomic.Pointer[formattedTerms]
	stamps    stamps
	advancing advancing
}

// New returns a store for a single server, a Sentinel group or a proxy. If conn is
// nil or an option is wrong, every operation returns [backend.ErrInvalid].
func New(conn Conn, opts ...Option) *Store {
	s := &Store{config: config{delay: defaultLockDelay}, conn: conn}
	s.servers.byID, s.servers.meetings = make(map[string]*server), make(map[string]chan struct{})
	for _, opt := range opts {
		opt(&s.config)
	}
	s.ops.New = func() any { return new(op) }
	if conn == nil {
		s.invalid = fmt.Errorf("%w: the Redis client is nil", backend.ErrInvalid)
	}
	s.namespace = s.prefix + backend.ReservedPrefix
	s.counter, s.waiting = s.namespace+"fence", s.namespace+"waiting"
	s.redialer, _ = conn.(Redialer)
	s.node = s.serverNode()
	s.hub = s.newHub()
	return s
}

// NewCluster is [New] for a Conn that routes commands to the masters of a
// Redis Cluster. It implies [WithSharding].
func NewCluster(conn Conn, opts ...Option) *Store {
	s := New(conn, opts...)
	s.sharded, s.routes = true, new(routes)
	s.node = s.newNode(batch.Config[*op]{Send: s.sendUnrouted, MaxItems: maxPerScript}, batch.MaxSenders)
	return s
}

// Features implements [backend.Backend].
func (s *Store) Features() backend.Features {
	f := backend.Features{
		Fences: true, MinFence: true, Metadata: true, Tombstones: true, Linger: true,
		Shared: true, Permits: true, Weights: true, Resizable: true, Once: true, Values: true,
		Fingerprints: true, WatchQueue: true,

		Listen: s.listen, QueueHeartbeat: s.queueHeartbeat,
		Transfer: s.transfer, Downgrade: s.downgrade, Reserve: s.reserve,
		Inspect: s.inspect, Waiters: s.waiters, List: s.listHeld, ListRecords: s.listRecords, Watch: s.watch,
		Break: s.evict, BreakFence: s.evictOne, ListenBreaks: s.listenBreaks, Forget: s.forget, Result: s.result,
		Batch: s.many(),
	}
	if s.delay > 0 {
		f.Heartbeat = s.heartbeat
	}
	return f
}
