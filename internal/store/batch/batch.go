// Package batch gathers a store's operations into batches, the most urgent
// first.
//
// An operation is sent at once while nothing is in flight. Those that arrive
// meanwhile share the next batch, so throughput rises with concurrency. A
// [Batcher] has goroutines only while it has work, and never more than
// [MaxSenders], apart from those that were written off.
package batch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

// errorLife is how long a failure may still explain why a caller gave up.
const errorLife = time.Minute

// Config says how a [Batcher] sends.
type Config[T Item[T]] struct {
	// Send sends a batch, and sees to it that [Job.Finish] is called once for
	// each item. It may reorder items, but must not keep the slice. Its context has
	// a deadline, later than that of any item. It returns the failure of the
	// exchange, if any, to be named to the callers who give up after it.
	Send func(ctx context.Context, items []T) error

	// Items is the size of a full batch for a store that is near and keeps up.
	// Batches grow towards MaxItems with the round-trip time, and with the
	// number of urgent items that wait.
	Items, MaxItems int
	// MaxBytes bounds the sum of a batch's [Job.Size]. An item that is larger
	// goes alone.
	MaxBytes int
	// PoolSize, if it is positive, is how many connections Send can use at once.
	// No more batches are in flight. In a pool's queue they would lose their
	// priority, and get a connection with too little time left to use it. The
	// timeout costs that connection, so the next batch would fare no better.
	PoolSize int
	// MinTime, if it is over 2 s, is the least time that Send's context allows.
	MinTime time.Duration
}

// Batcher sends items to one server. It has nothing to close.
type Batcher[T Item[T]] struct {
	config   Config[T]
	limits   senderLimits
	pool     pool
	deadline sharedDeadline
	signals  sync.Pool // of chan struct{}, for Do

	mu       sync.Mutex
	queue    queue[T]
	senders  int
	busyAt   time.Time     // when the first of them started
	busySize int           // of all that they have taken since
	starting bool          // a sender has yet to take its first batch
	stall    *time.Timer   // starts a sender when the others take nothing
	stallSet bool          // stall is running
	trip     time.Duration // about the shortest of the recent round trips
	latest   time.Duration // about the mean of the last few
	lastErr  error         // nil after a success
	failedAt time.Time
}

// New returns a batcher. The limits on a batch must be positive.
func New[T Item[T]](config Config[T]) *Batcher[T] {
	return newBatcher(config, newPool(config.PoolSize), MaxSenders)
}

// Sibling returns a batcher for items that must not share a queue with b's. Siblings take
// turns at one pool, and none has a fixed share. The new batcher has at most the given number
// of senders while its batches return. If they hang, it slowly starts more for urgent items.
func (b *Batcher[T]) Sibling(senders int) *Batcher[T] { return newBatcher(b.config, b.pool, senders) }

// SiblingFor is Sibling with another [Config.Send].
func (b *Batcher[T]) SiblingFor(senders int, send func(context.Context, []T) error) *Batcher[T] {
	sibling := b.Sibling(senders)
	sibling.config.Send = send
	return sibling
}

// Busy returns for how long the batcher has had work without a break, and the sum of
// [Job.Size] that it has sent in that time.
func (b *Batcher[T]) Busy() (spell time.Duration, size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.senders == 0 {
		return 0, 0
	}
	return time.Since(b.busyAt), b.busySize
}

func newBatcher[T Item[T]](config Config[T], p pool, senders int) *Batcher[T] {
	b := &Batcher[T]{config: config, limits: limitsFor(config.PoolSize, senders), pool: p}
	b.signals.New = func() any { return make(chan struct{}, 1) }
	return b
}

// Do submits item, and returns nil once it is finished. If ctx ends first, Do
// returns at once with the context's error. That also matches
// [backend.ErrNotApplied] if the item was not sent, and then it never will be.
// Otherwise a sender still has the item, and the caller must leave it alone.
func (b *Batcher[T]) Do(ctx context.Context, item T) error {
	if ctx.Err() != nil {
		return b.gaveUp(ctx, false)
	}
	j := item.job()
	signal := b.signals.Get().(chan struct{})
	j.item, j.signal, j.group = item, signal, nil
	j.deadline, _ = ctx.Deadline()

	b.mu.Lock()
	b.queue.push(j)
	b.dispatchLocked()
	b.mu.Unlock()

	if !rpc.Await(ctx, signal) {
		select {
		case <-signal: // an answer is worth more than the context's error
		default:
			return b.gaveUp(ctx, !b.withdraw(j))
		}
	}
	b.signals.Put(signal)
	return nil
}

// withdraw takes j back, and reports whether it was still unsent.
func (b *Batcher[T]) withdraw(j *Job[T]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !j.queued {
		return false
	}
	b.queue.remove(j)
	b.dispatchLocked()
	return true
}

// group is the jobs of one call of Submit.
type group[T any] struct {
	done func(T, error)

	// These belong to the batcher's mutex.
	unsent []*Job[T] // nil where a job was sent, since its owner may reuse it
	left   int
	stop   func() bool
}

// Submit submits items without waiting for them. It calls done once for each,
// from any goroutine and perhaps before it returns; done must not block. The
// error is nil for an item that is finished. When ctx ends, those that were not
// sent fail with [backend.ErrNotApplied], and the others still finish.
func (b *Batcher[T]) Submit(ctx context.Context, items []T, done func(item T, err error)) {
	if len(items) == 0 {
		return
	}
	if ctx.Err() != nil {
		err := b.gaveUp(ctx, false)
		for _, item := range items {
			done(item, err)
		}
		return
	}
	g := &group[T]{done: done, unsent: make([]*Job[T], len(items)), left: len(items)}
	deadline, _ := ctx.Deadline()
	for i, item := range items {
		j := item.job()
		j.item, j.deadline, j.group, j.position = item, deadline, g, i
		g.unsent[i] = j
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	for _, j := range g.unsent {
		b.queue.push(j)
	}
	g.stop = context.AfterFunc(ctx, func() { b.withdrawGroup(ctx, g) })
	b.dispatchLocked()
}

// sent notes that a sender has taken j.
func (g *group[T]) sent(j *Job[T]) {
	g.unsent[j.position] = nil
	if g.left--; g.left == 0 {
		g.stop()
	}
}

func (b *Batcher[T]) withdrawGroup(ctx context.Context, g *group[T]) {
	b.mu.Lock()
	for _, j := range g.unsent {
		if j != nil {
			b.queue.remove(j)
		}
	}
	b.dispatchLocked()
	b.mu.Unlock()

	err := b.gaveUp(ctx, false)
	for _, j := range g.unsent {
		if j != nil {
			g.done(j.item, err)
		}
	}
}

// gaveUp is the error for an item whose context has ended. The store's last
// error is only text, since its class says nothing of this item's fate.
func (b *Batcher[T]) gaveUp(ctx context.Context, sent bool) error {
	err := ctx.Err()
	if !sent {
		err = fmt.Errorf("%w: %w", backend.ErrNotApplied, err)
	}
	b.mu.Lock()
	last, when := b.lastErr, b.failedAt
	b.mu.Unlock()
	if last == nil || time.Since(when) > errorLife {
		return err
	}
	return fmt.Errorf("%w; the store's last error: %s", err, last.Error())
}

// recordLocked notes how an exchange went.
func (b *Batcher[T]) recordLocked(took time.Duration, err error) {
	if err == nil {
		b.latest += (took - b.latest) / 4
	}
	switch {
	case err == nil && (b.trip == 0 || took < b.trip):
		b.lastErr, b.trip = nil, took
	case err == nil:
		b.lastErr, b.trip = nil, b.trip+(took-b.trip)/8
	case !errors.Is(err, context.DeadlineExceeded): // that would explain nothing
		b.lastErr, b.failedAt = err, time.Now()
	}
}
