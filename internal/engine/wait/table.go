// Package wait turns calls into leases. It owns a client's tokens, their places
// in the store's queues, the wake-ups and heartbeats for those places, and the
// turns of a local hand-off.
//
// A [Call] is one request for a lock. If the key that it wants next is not granted at
// once, it becomes a waiter in a group. A group has a place for each of its keys, and
// exchanges carry the places' requests to the store. One mutex, the table's, guards all
// of those.
package wait

import (
	"context"
	"crypto/rand"
	"errors"
	"hash/maphash"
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

// weightier chooses which of two retryable answers a call reports. ErrUnavailable
// outweighs ErrBusy, and otherwise the earlier one stands. Either may be nil.
func weightier(earlier, later error) error {
	if earlier == nil || errors.Is(later, rpc.ErrUnavailable) && !errors.Is(earlier, rpc.ErrUnavailable) {
		return later
	}
	return earlier
}

// DoneError carries a record of Once up the chain of middleware.
type DoneError struct{ Value, Fingerprint string }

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
	// Anonymous is the metadata that the store gets for a call that has none.
	Anonymous string
	// Busy makes the error for a key that is taken. It must match [ErrBusy].
	Busy func(key string, holder backend.Holder) error
}

// Table has all the waiters of one client.
type Table struct {
	Config
	sender     *rpc.Sender
	acquireAll func(context.Context, []backend.AcquireRequest, func(int, backend.AcquireResult, error))
	address    string
	seed       maphash.Seed

	// Calls and waiters are pooled, with their timers and bells. Local hand-off would be a sixth
	// slower without that.
	spareCalls, spareWaiters sync.Pool

	// mu guards what follows, and every waiter, group, place, exchange and turn.
	mu         sync.Mutex
	listening  bool
	places     map[string]*place // by token, if a wake-up may come for it; nil before its call is a waiter
	groups     map[groupID]*group
	heartbeats heartbeats
	trip       time.Duration // how long the last request took
}

// NewTable returns a table that has no waiters.
func NewTable(c Config) *Table {
	if c.Features.Fences && c.Features.Reserve == nil {
		c.Turn = 0 // there would be no fences to pass on
	}
	batch, _, _ := rpc.BatchOf(c.Store, c.Features, c.Life.Go)
	t := &Table{
		Config: c, sender: rpc.NewSender(c.Life.Accepting, c.Timeout), acquireAll: batch.Acquire,
		address: rand.Text(), seed: maphash.MakeSeed(),
		spareCalls:   sync.Pool{New: func() any { return new(Call) }},
		spareWaiters: sync.Pool{New: func() any { return &waiter{bell: make(chan struct{}, 1)} }},
		places:       make(map[string]*place), groups: make(map[groupID]*group),
	}
	t.heartbeats = heartbeats{table: t, partitions: make(map[int]*partition), earlier: make(chan struct{}, 1), poll: true}
	return t
}

// joinsQueues reports whether requests with these terms ask for places in the store's queues.
func (t *Table) joinsQueues(terms *Terms) bool {
	return terms.Patient && terms.Ticket == "" && t.Features.Listen != nil
}

// expect gets ready for a token's wake-ups, which can overtake the answer to its request.
// It returns the Place of a first request, which later ones amend. If the call is not yet
// a waiter, p is nil. The caller holds the mutex.
func (t *Table) expect(token string, p *place, terms *Terms, now time.Duration) backend.Place {
	t.places[token] = p
	asked := backend.Place{Address: t.address, Attempt: 1, AskFirst: terms.asksFirst()}
	if t.Features.QueueHeartbeat != nil {
		asked.Beat = t.heartbeats.recentBeat(now)
	}
	return asked
}

// forget takes a token out of the table, and retires it. The caller holds the mutex.
func (t *Table) forget(token string) {
	delete(t.places, token)
	t.heartbeats.retire(token)
}

// placeOf returns the place that takes in a token's wake-ups, or nil if none are expected.
// If the call is not yet a waiter, it makes one that only keeps them. The caller holds the mutex.
func (t *Table) placeOf(token string) *place {
	p, expected := t.places[token]
	if expected && p == nil {
		p = new(place)
		t.places[token] = p
	}
	return p
}

// listen starts the client's listener and its heartbeats, if they have not started yet.
// The caller holds the mutex.
func (t *Table) listen() {
	if t.listening {
		return
	}
	t.listening = true
	t.Life.Go(func() { t.Features.Listen(t.Life.Accepting, t.address, t.deliver) })
	if t.Features.QueueHeartbeat != nil {
		t.Life.Go(t.heartbeats.run)
	}
}

// deliver takes in a wake-up from the listener.
func (t *Table) deliver(wake backend.Wake) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch p := t.placeOf(wake.Token); {
	case p != nil:
		p.wake(wake)
	case wake.Token == "" && t.Features.QueueHeartbeat != nil:
		// Wake-ups may have been missed, so heartbeats fetch them.
		t.heartbeats.poll = true
		t.heartbeats.hurry()
	case wake.Token == "":
		// Wake-ups may have been missed, so every place asks again.
		for token := range t.places {
			if p := t.placeOf(token); p.group == nil || p.inQueue() || p.exchange != nil {
				p.wake(wake)
			}
		}
	case !t.heartbeats.retired.has(wake.Token):
		// The token may need a release. Send one only if a heartbeat confirms the wake-up, since
		// others may be able to forge messages on the listener's channel.
		t.heartbeats.hurry()
	}
}
