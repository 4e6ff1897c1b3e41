// Package memory keeps locks in the memory of one process. It is for unit
// tests, and for programs that run as a single process.
//
// It has every feature of the Redis backends and behaves as they do, so code
// that is tested against it needs no change to run against Redis. It starts no
// goroutine and sets no timer, and so works in the fake time of
// [testing/synctest]. [Backend.Lose] and [Backend.SetError] stage the failures
// that a holder must survive.
package memory

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/heap"
	"github.com/locker/locker/internal/store/machine"
)

// Backend is a [backend.Backend] with every feature. Clients that share one
// exclude each other, as processes that share a Redis server do. It is safe for
// concurrent use, and has nothing to close.
type Backend struct {
	mu         sync.Mutex
	made       time.Time
	partition  machine.Partition
	keys       map[string]*entry
	due        heap.Heap[string] // the names of the keys that have waiters
	untilSweep int               // operations
	err        error

	listeners      map[string]func(backend.Wake) // by address
	breakListeners map[*func(key string)]struct{}
	watchers       map[string]map[*func()]struct{} // by key
}

type entry struct {
	key machine.Key
	due heap.Node[string]
}

// New returns a backend in which every key is free.
func New() *Backend {
	return &Backend{
		made:           time.Now(),
		keys:           make(map[string]*entry),
		listeners:      make(map[string]func(backend.Wake)),
		breakListeners: make(map[*func(string)]struct{}),
		watchers:       make(map[string]map[*func()]struct{}),
	}
}

// Features implements [backend.Backend].
func (b *Backend) Features() backend.Features {
	return backend.Features{
		Fences: true, MinFence: true, Metadata: true, Tombstones: true, Linger: true,
		Shared: true, Permits: true, Weights: true, Resizable: true, Once: true, Values: true,
		Fingerprints: true, WatchQueue: true,

		Listen: b.listen, QueueHeartbeat: b.heartbeat, ListenBreaks: b.listenBreaks, Watch: b.watch,
		Transfer: b.transfer, Downgrade: b.downgrade, Reserve: b.reserve,
		Inspect: b.inspect, List: b.listHeld, ListRecords: b.listRecords, Waiters: b.waiters,
		Break: b.breakSeen, BreakFence: b.breakFence, Forget: b.forget, Result: b.result,
		Batch: &backend.Batch{Of: b, Acquire: b.acquireAll, Extend: b.extendAll},
	}
}

// Lose drops the holders of key, as a store does that evicts it. Nobody is
// told: a holder finds out at its next renewal or release, and a waiter within a
// second. It works even while [Backend.SetError] is in force.
func (b *Backend) Lose(key string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.step(key, time.Now(), (*machine.Step).Lose)
}

// SetError makes every operation fail with err, and change nothing, until
// SetError is called with nil. Leases go on lapsing in the meantime.
//
// A client takes most errors for an outage. To stage a wrong password, pass one
// that wraps [backend.ErrRefused].
func (b *Backend) SetError(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.err = err
}

// operate runs op with the store to itself, at one instant.
func (b *Backend) operate(ctx context.Context, op func(now time.Time) error) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("memory: %w: %w", backend.ErrNotApplied, err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return b.err
	}
	now := time.Now()
	b.sweep(now)
	return op(now)
}

// atomically runs op on the state of one key.
func (b *Backend) atomically(ctx context.Context, name string, op func(*machine.Step) error) error {
	return b.operate(ctx, func(now time.Time) (err error) {
		b.step(name, now, func(s *machine.Step) { err = op(s) })
		return err
	})
}

// step runs op, files the key for what it needs next, and tells the listeners. The
// caller holds the mutex.
func (b *Backend) step(name string, now time.Time, op func(*machine.Step)) {
	e := b.keys[name]
	if e == nil {
		e = new(entry)
		e.due.Value, b.keys[name] = name, e
	}
	s := b.partition.Begin(name, &e.key, now)
	op(&s)

	if at, ok := e.key.Due(); ok {
		b.due.Set(&e.due, b.rank(at))
	} else {
		b.due.Remove(&e.due)
	}
	if e.key.Expire(now) {
		delete(b.keys, name)
	}
	b.announce(name, &s)
}

// rank orders times by the monotonic clock.
func (b *Backend) rank(t time.Time) int64 { return int64(t.Sub(b.made)) }
