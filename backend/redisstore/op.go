package redisstore

import (
	"cmp"
	"context"

	"github.com/locker/locker/internal/store/batch"
)

const (
	// maxPerScript bounds the time for which one script keeps Redis to itself.
	maxPerScript = 64
	// maxPerExchange is for a server that is far away, or a client that is behind.
	maxPerExchange   = 16 * maxPerScript
	maxExchangeBytes = 1 << 20
	// serverBeatSenders is how many connections to a server the waiters' heartbeats use while it
	// answers. Redis serves connections in turn, so under overload renewals gain by having more.
	serverBeatSenders = 3
)

// op is one operation on its way to Redis. Its Size need count only a large
// reply, since the keys and arguments are added when it is submitted.
type op struct {
	batch.Job[*op]

	keys, args     []string
	key            string // as the user names it, if the operation may leave a hand-off unfinished
	keyRoom        [4]string
	argRoom        [4]string
	name           operation
	slot           uint16
	fenced         bool  // it may issue a fence
	needsEnds      bool  // it needs the set of lua/eviction.lua, where that is kept
	needsPartition bool  // it needs the set of lua/partition.lua
	alone          bool  // it shares its script with no other
	heavy          bool  // see heavy.go
	confirm        bool  // its writes count only once replicas have them
	invalid        error // why it is not to be sent

	caller context.Context // only for its values

	index   int // among the requests of a backend.Batch
	outcome outcome
}

type outcome struct {
	line        string // the script's answer, unless err is set
	err         error
	server      *server // that answered, if the script looked
	handOffLeft bool    // the key's hand-off is unfinished
	unconfirmed error   // why the answer does not count if it is a grant
}

func (o *op) finish(out outcome) {
	o.outcome = out
	o.Finish()
}

// do runs o, which the caller must not use again.
func (s *Store) do(ctx context.Context, o *op) outcome {
	if err := cmp.Or(s.invalid, o.invalid); err != nil {
		return outcome{err: err}
	}
	alone := s.direct.callers.Add(1) == 1
	defer s.direct.callers.Add(-1)
	if alone && s.sendDirect(ctx, o) {
		return s.recycle(o)
	}
	o.caller = ctx
	if err := s.prepare(o).Do(ctx, o); err != nil {
		return outcome{err: err}
	}
	return s.recycle(o)
}

// doAll runs n operations as [backend.Batch] describes.
func (s *Store) doAll(ctx context.Context, n int, build func(i int) *op, done func(i int, out outcome)) {
	if s.invalid != nil {
		for i := range n {
			done(i, outcome{err: s.invalid})
		}
		return
	}
	byBatcher := make(map[*batch.Batcher[*op]][]*op)
	for i := range n {
		o := build(i)
		if o.invalid != nil {
			done(i, outcome{err: o.invalid})
			continue
		}
		o.index, o.caller = i, ctx
		b := s.prepare(o)
		byBatcher[b] = append(byBatcher[b], o)
	}
	for b, ops := range byBatcher {
		b.Submit(ctx, ops, func(o *op, err error) {
			if err != nil {
				o.outcome = outcome{err: err}
			}
			i := o.index
			done(i, s.recycle(o))
		})
	}
}

// prepare measures o, and returns the batcher that it goes to.
func (s *Store) prepare(o *op) *batch.Batcher[*op] {
	for _, key := range o.keys {
		o.Size += len(key)
	}
	for _, arg := range o.args {
		o.Size += len(arg)
	}
	switch n := s.nodeOf(o.slot); {
	case o.name == opBeat:
		return n.beats
	case o.heavy && o.Priority == batch.Normal:
		return n.heavy.grants
	case o.heavy:
		return n.heavy.renewals
	case o.confirm:
		return n.confirmed
	default:
		return n.plain
	}
}

// recycle returns the outcome of an operation that is finished.
func (s *Store) recycle(o *op) outcome {
	out := o.outcome
	*o = op{}
	s.ops.Put(o)
	return out
}

// node has the batchers of one server. Operations that wait for replicas have their own,
// and so have waiters' heartbeats, of which a Cluster can get thousands a second. So plain
// operations queue behind neither of those, as long as the pool has room.
type node struct {
	plain, confirmed, beats *batch.Batcher[*op]
	heavy                   heavyLanes
	watchdog                watchdog
}

func (s *Store) newNode(config batch.Config[*op], beatSenders int) *node {
	config.Items, config.MaxBytes = maxPerScript, maxExchangeBytes
	if s.redialer != nil {
		config.MinTime = redialTime // a timeout would cost a connection that is only slow
	}
	plain := batch.New(config)
	return &node{plain: plain, confirmed: plain.Sibling(batch.MaxSenders), beats: plain.Sibling(beatSenders), heavy: newHeavyLanes(plain, config.Send)}
}

// serverNode returns a node for one server, and so for one pool.
func (s *Store) serverNode() *node {
	config := batch.Config[*op]{Send: s.send, MaxItems: maxPerExchange}
	if pooled, ok := s.conn.(Pooled); ok {
		config.PoolSize = pooled.PoolSize()
	}
	return s.newNode(config, serverBeatSenders)
}

func (s *Store) nodeOf(slot uint16) *node {
	if s.routes == nil {
		return s.node
	}
	return s.route(slot)
}
