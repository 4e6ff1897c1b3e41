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
)

// Backend is a [backend.Backend] with every feature. Clients that share one
// exclude each other, as processes that share a Redis server do. It is safe for
// concurrent use, and has nothing to close.
type Backend struct {
	mu         sync.Mutex
	locks      map[string]*lock
	tombstones map[tombstone]time.Time       // when each lapses
	listeners  map[string]func(backend.Wake) // by address
	fence      int64                         // the last one issued, for any key
	untilSweep int                           // operations
	err        error
}

// New returns a backend in which every key is free.
func New() *Backend {
	return &Backend{
		locks:      make(map[string]*lock),
		tombstones: make(map[tombstone]time.Time),
		listeners:  make(map[string]func(backend.Wake)),
	}
}

// Features implements [backend.Backend].
func (b *Backend) Features() backend.Features {
	return backend.Features{
		Fences: true, MinFence: true, Metadata: true, Tombstones: true, Linger: true,
		Shared: true, Permits: true, Once: true,
		Listen: b.listen, Transfer: b.transfer, Inspect: b.inspect, Break: b.evict,
	}
}

// Lose drops the holders of key, as a store does that evicts it. Nobody is
// told: a holder finds out at its next renewal or release, and a waiter at its
// next request. It works even while [Backend.SetError] is in force.
func (b *Backend) Lose(key string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if l := b.locks[key]; l != nil {
		l.holders = nil
	}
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

// atomically runs op on the state of key, at one instant.
func (b *Backend) atomically(ctx context.Context, key string, op func(l *lock, now time.Time) error) error {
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
	l := b.locks[key]
	if l == nil {
		l = new(lock)
		b.locks[key] = l
	}
	l.expire(now)
	err := op(l, now)
	if l.idle() {
		delete(b.locks, key)
	}
	return err
}
