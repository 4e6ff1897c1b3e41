package wait

import (
	"container/list"
	"context"
	"time"

	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/rpc"
)

// waiter pursues one key, or any one of several, with a place for each. One
// goroutine at a time calls its methods.
type waiter struct {
	table *Table
	terms Terms
	keys  []string
	alone bool // what it wins is all that its call wants

	// The table's mutex guards the rest.
	places []*place      // nil until the waiter first asks
	bell   chan struct{} // made when it first has to wait

	group    *group // nil unless it asks in turn with others
	member   *list.Element
	prompted bool  // to ask now, as the group's leader
	passed   *Turn // whose lease it has been given

	// Most waiters have one place, which then needs no allocation.
	firstPlace place
	first      [1]*place
	exchange   exchange // the one on the waiter's own goroutine
}

func (t *Table) newWaiter(keys []string, terms *Terms) *waiter {
	w := t.spareWaiters.Get().(*waiter)
	w.table, w.terms, w.keys = t, *terms, keys
	return w
}

// ring has the waiter look at its state again. The caller holds the mutex.
func (w *waiter) ring() {
	select {
	case w.bell <- struct{}{}:
	default:
	}
}

func (w *waiter) bellLocked() <-chan struct{} {
	if w.bell == nil {
		w.bell = make(chan struct{}, 1)
	}
	return w.bell
}

// try makes one attempt. It asks the store only for keys where the waiter has no
// place in a queue; for the others it repeats the store's last answer.
func (w *waiter) try(ctx context.Context) (Grant, error) {
	if w.group != nil {
		if g, err := w.follow(ctx); g.Lease != nil || err != nil {
			return g, err
		}
	}
	for {
		// Neither comes back if a claim has just become too old to use.
		if g, revival, err := w.collect(ctx, w.ask(ctx)); g.Lease != nil || err != nil {
			lease.AwaitBriefly(revival)
			return g, err
		}
	}
}

// collect returns a grant if the waiter has one, with the revival of the next
// place. Or else it returns what stands in the way, given that asking ended with err.
func (w *waiter) collect(ctx context.Context, err error) (Grant, <-chan struct{}, error) {
	w.table.mu.Lock()
	defer w.table.mu.Unlock()
	for _, p := range w.places {
		q := p.queue
		if g, ok := w.collectLocked(p); ok {
			return g, q.revival(w.table.Keeper), nil
		}
	}
	if answer := w.answerLocked(); err == nil || answer != nil && !Retryable(answer) {
		err = answer
	}
	if Retryable(err) {
		w.keepUpLocked(ctx)
	}
	return Grant{}, nil, err
}

// ask sends a request for each key where the waiter has no place in a queue.
func (w *waiter) ask(ctx context.Context) error {
	t := w.table
	t.mu.Lock()
	if w.places == nil {
		w.openLocked()
	}
	e := &w.exchange
	*e = exchange{table: t, ticket: w.terms.Ticket, isNew: true, oneWillDo: w.terms.Any}
	queued := false
	if w.prompted = false; !w.settledLocked() {
		for i, p := range w.places {
			if queued = queued || p.queued; p.queued || p.asking {
				continue
			}
			if p.asking = true; e.places == nil {
				e.places = w.places[i : i+1 : i+1] // most often the only one
			} else {
				e.places = append(e.places, p)
			}
		}
	}
	t.mu.Unlock()
	if e.places == nil {
		return nil
	}
	if queued {
		// The waiter must stay free to keep up its other places, and to use them.
		background := *e
		t.Life.Go(func() { _ = background.run(context.WithoutCancel(ctx), true) }) // the places have the outcome
		return nil
	}
	return e.run(ctx, true)
}

func (w *waiter) openLocked() {
	w.firstPlace = place{owner: w, key: w.keys[0]}
	w.places = append(w.first[:0], &w.firstPlace)
	others := make([]place, len(w.keys)-1)
	for i, key := range w.keys[1:] {
		others[i] = place{owner: w, key: key}
		w.places = append(w.places, &others[i])
	}
}

// collectLocked makes a lease of a place's grant, if it has one.
func (w *waiter) collectLocked(p *place) (Grant, bool) {
	t := w.table
	won, ok := t.grantLocked(p)
	if !ok {
		return Grant{}, false
	}
	t.forgetLocked(p)
	// Even a fixed lease is renewed while its call waits for other keys.
	g := Grant{Lease: t.Keeper.Add(won, w.terms.TTL, !w.terms.NoRenewal || !w.alone), Fence: won.Fence}
	if w.group != nil {
		g.Turn = w.group.startTurnLocked(g, &w.terms)
	}
	return g, true
}

func (w *waiter) queuedLocked() bool { return len(w.places) > 0 && w.places[0].queued }

// settledLocked reports whether the waiter has a grant or a final error.
func (w *waiter) settledLocked() bool {
	for _, p := range w.places {
		if p.granted || p.answer != nil && !Retryable(p.answer) || w.table.canUseClaim(p) {
			return true
		}
	}
	return false
}

// answerLocked returns what stands in the waiter's way: a final error before a
// failure of the store or a lock delay, and those before a busy key.
func (w *waiter) answerLocked() (answer error) {
	if w.places == nil && w.group != nil {
		return w.group.answer
	}
	for _, p := range w.places {
		err := p.answer
		if err != nil && !Retryable(err) {
			return err
		}
		if p.parked.Queued() {
			err = p.queue.answer
		}
		answer = weightier(answer, err)
	}
	return answer
}

// answer is answerLocked for a waiter that may be nil.
func (w *waiter) answer() error {
	if w == nil {
		return nil
	}
	w.table.mu.Lock()
	defer w.table.mu.Unlock()
	return w.answerLocked()
}

// tend keeps up the waiter's places. It reports whether an attempt would now get
// further than the last. If not, it returns how long it can be left alone, unless
// the bell rings.
func (w *waiter) tend(ctx context.Context, limit time.Duration) (news bool, idle time.Duration, bell <-chan struct{}) {
	if w == nil {
		return false, limit, nil
	}
	w.table.mu.Lock()
	defer w.table.mu.Unlock()
	if w.passed != nil || w.prompted || w.settledLocked() {
		return true, 0, nil
	}
	return false, min(limit, w.keepUpLocked(ctx)), w.bellLocked()
}

// await waits for the bell.
func (w *waiter) await(ctx context.Context, bell <-chan struct{}) error {
	select {
	case <-bell:
		return nil
	case <-ctx.Done():
		return rpc.WaitEnded(ctx, nil)
	case <-w.table.Life.Accepting.Done():
		return rpc.ErrClosed
	}
}

// leave ends the waiter, which must not be used again, and returns the releases that the store is owed.
func (w *waiter) leave() (owed []lease.Release) {
	t := w.table
	t.mu.Lock()
	if w.group != nil {
		w.group.removeLocked(w)
	}
	for _, p := range w.places {
		if p.owner == w {
			owed = t.withdrawLocked(p, owed)
		}
	}
	// The first place may live on with an heir, or in an exchange.
	passed, spare := w.passed, len(w.keys) == 1 && w.firstPlace.owner == nil && !w.firstPlace.asking
	t.mu.Unlock()

	if spare {
		*w = waiter{bell: w.bell}
		t.spareWaiters.Put(w)
	}
	if passed != nil && !passed.Pass() {
		owed = append(owed, passed.abort())
	}
	return owed
}
