// Package wait turns calls into leases. It owns a client's tokens, their places
// in the store's queues, the wake-ups and keep-alives of those places, and the
// turns of a local hand-off.
package wait

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/lifecycle"
	"github.com/locker/locker/internal/engine/rpc"
)

// ErrBusy is shared with the locker package, which documents it.
var ErrBusy = errors.New("locker: lock is busy")

// Retryable reports whether another attempt could end differently.
func Retryable(err error) bool { return errors.Is(err, ErrBusy) || errors.Is(err, rpc.ErrUnavailable) }

// weightier returns the one of two retryable answers, either of which may be nil,
// that a call should report. That is the earlier, unless only the later one is
// ErrUnavailable.
func weightier(earlier, later error) error {
	if earlier == nil || errors.Is(later, rpc.ErrUnavailable) && !errors.Is(earlier, rpc.ErrUnavailable) {
		return later
	}
	return earlier
}

// DoneError carries a record of Once up the chain of middleware.
type DoneError struct{ Value string }

func (*DoneError) Error() string { return "locker: the work is already done" }

// Config is what a [Table] works with.
type Config struct {
	Store    backend.Backend
	Features backend.Features
	Life     *lifecycle.Lifecycle
	Keeper   *lease.Keeper
	Timeout  time.Duration
	// Turn is the length of a local hand-off, or 0 for none.
	Turn time.Duration
	// Busy makes the error for a key that is taken. It must match [ErrBusy].
	Busy func(key string, holder backend.Holder) error
}

// Table has all the waiters of one client.
type Table struct {
	Config
	sender     *rpc.Sender
	acquireAll func(context.Context, []backend.AcquireRequest, func(int, backend.AcquireResult, error))
	address    string

	// Calls and waiters are half of what a lock would allocate, and the collector
	// is what a client with many callers spends most on.
	spareCalls, spareWaiters sync.Pool

	// mu guards what follows, and every waiter, place, queue, group and turn.
	mu        sync.Mutex
	listening bool
	places    map[string]*place // by token, if a wake-up may come for it
	queues    map[string]*queue // by key
	groups    map[groupID]*group
}

// NewTable returns a table that has no waiters.
func NewTable(c Config) *Table {
	if c.Features.Fences && c.Features.Reserve == nil {
		c.Turn = 0 // there would be no fences to pass on
	}
	batch, _ := rpc.BatchOf(c.Store, c.Features, c.Life.Go)
	return &Table{
		Config: c, sender: rpc.NewSender(c.Life.Accepting, c.Timeout), acquireAll: batch.Acquire, address: rand.Text(),
		spareCalls:   sync.Pool{New: func() any { return new(Call) }},
		spareWaiters: sync.Pool{New: func() any { return new(waiter) }},
		places:       make(map[string]*place), queues: make(map[string]*queue), groups: make(map[groupID]*group),
	}
}

// listenLocked starts the client's one listener, if it has not started yet.
func (t *Table) listenLocked() {
	if !t.listening {
		t.listening = true
		t.Life.Go(func() { t.Features.Listen(t.Life.Accepting, t.address, t.deliver) })
	}
}

func (t *Table) deliver(wake backend.Wake) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if wake.Token == "" {
		for _, p := range t.places {
			if !p.parked.Queued() {
				p.woken = true
				p.owner.ring()
			}
		}
		return
	}
	p := t.places[wake.Token]
	if p == nil {
		return
	}
	if p.woken = true; wake.Claim > 0 {
		p.claim = wake
	}
	if p.interrupt != nil {
		p.interrupt() // a keep-alive that hangs must not cost the waiter its turn
	}
	p.owner.ring()
}
