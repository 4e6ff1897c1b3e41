package wait

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/rpc"
)

// exchange asks the store about some of a group's places, and asks again after a
// failure in transit. A place leaves it when it is answered or dropped.
type exchange struct {
	group *group
	plan
	ticket string             // the token to take the key from, for Resume
	cancel context.CancelFunc // nil unless it runs in the background

	abandoned error // the failure after which it gave up a token, and so asked no more

	// The table's mutex guards these.
	places  []*place        // including some that have left
	active  int             // how many have not left
	failure error           // the first failure in the present round of requests
	owed    []lease.Release // for abandoned tokens
}

// plan says what an exchange is for.
type plan struct {
	join    bool // it asks for places in queues
	newWork bool // it waits while the client is behind with its renewals
	routine bool // no wake-up prompted it, so it is not resent
}

// newExchange returns an exchange for the places. The caller holds the mutex, and must then run it.
func (g *group) newExchange(plan plan, places []*place) *exchange {
	e := &exchange{group: g, plan: plan, ticket: g.terms.Ticket, places: slices.Clone(places), active: len(places)}
	for _, p := range places {
		p.exchange = e
	}
	g.exchanges++
	return e
}

// askInBackground starts an exchange that outlasts the caller, whose context only
// lends its values. It ends when all its places have left. The caller holds the mutex.
func (g *group) askInBackground(ctx context.Context, plan plan, places []*place) {
	e := g.newExchange(plan, places)
	ctx, e.cancel = context.WithCancel(context.WithoutCancel(ctx))
	g.table.Life.Go(func() { _ = e.run(ctx) }) // the places have the outcome
}

// drop takes a place out of the exchange. The caller holds the mutex.
func (e *exchange) drop(p *place) {
	p.exchange = nil
	e.active--
	if e.active == 0 && e.cancel != nil {
		e.cancel()
	}
}

// run returns an error if some place was left without an answer.
func (e *exchange) run(ctx context.Context) error {
	sender := e.group.table.sender
	round := func(op context.Context) error { return e.round(ctx, op) }
	if e.routine {
		return e.finish(ctx, sender.SendOnce(ctx, round))
	}
	return e.finish(ctx, sender.Send(ctx, round))
}

// finish ends an exchange whose rounds came to err, and returns what run does.
func (e *exchange) finish(ctx context.Context, err error) error {
	t := e.group.table
	err = cmp.Or(e.abandoned, err)
	storeFailed := ctx.Err() == nil && errors.Is(err, rpc.ErrUnavailable)

	t.mu.Lock()
	for _, p := range e.remaining() {
		if storeFailed {
			p.answer = err
		}
		if p.state == untried {
			p.state = outside
		}
		p.recheck = p.sent + failedRecheck
		e.drop(p)
		e.group.ring()
	}
	e.group.exchanges--
	owed := e.owed
	t.mu.Unlock()
	lease.AwaitBriefly(t.Keeper.ReleaseLater(owed...))
	return err
}

// remaining returns the places that have not left. The caller holds the mutex.
func (e *exchange) remaining() []*place {
	e.places = slices.DeleteFunc(e.places, func(p *place) bool { return p.exchange != e })
	return e.places
}

// round sends one request for each remaining place, and returns the outcome. The caller's
// context is ctx, and the requests' is op.
func (e *exchange) round(ctx, op context.Context) error {
	t := e.group.table
	if e.newWork {
		if err := t.Keeper.Admit(op, e.group.keys[0]); err != nil {
			return err
		}
	}
	t.mu.Lock()
	e.failure = nil
	var reqs []backend.AcquireRequest
	for _, p := range e.remaining() {
		reqs = append(reqs, p.request(e.join))
	}
	t.mu.Unlock()

	if len(reqs) == 1 {
		// On this goroutine, which spares a lone caller two switches.
		res, err := e.acquire(op, reqs[0])
		t.mu.Lock()
		e.note(0, res, err)
		t.mu.Unlock()
	} else {
		e.acquireAll(op, reqs)
	}
	return e.outcome(ctx, op)
}

// outcome returns the round's first failure, if that calls for another round. After an
// abandoned token it keeps the failure for finish instead.
func (e *exchange) outcome(ctx, op context.Context) error {
	t := e.group.table
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case e.active == 0 || e.failure == nil:
	case len(e.owed) > 0:
		// Don't ask again yet: the abandoned token may still hold the key.
		e.abandoned = t.sender.Failed(ctx, op, e.failure)
	default:
		return e.failure
	}
	return nil
}

func (e *exchange) acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	t := e.group.table
	if e.ticket == "" {
		return t.Store.Acquire(ctx, req)
	}
	fence, err := t.Features.Transfer(ctx, backend.TransferRequest{
		Key: req.Key, From: e.ticket, To: req.Token, TTL: req.TTL, Metadata: req.Metadata,
	})
	if errors.Is(err, backend.ErrLost) {
		err = rpc.Lost(req.Key, "is no longer held by this ticket, which was used or has lapsed")
	}
	return backend.AcquireResult{Outcome: backend.Granted, Fence: fence}, err
}

// acquireAll notes each answer as it comes, until ctx ends. It ignores later ones.
func (e *exchange) acquireAll(ctx context.Context, reqs []backend.AcquireRequest) {
	if len(reqs) == 0 {
		return
	}
	t := e.group.table
	pending, done := len(reqs), make(chan struct{})
	t.acquireAll(ctx, reqs, func(i int, res backend.AcquireResult, err error) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if pending == 0 {
			return
		}
		e.note(i, res, err)
		pending--
		if pending == 0 {
			close(done)
		}
	})
	if !rpc.Await(ctx, done) {
		ended := ctx.Err()
		t.mu.Lock()
		defer t.mu.Unlock()
		pending, e.failure = 0, cmp.Or(e.failure, ended)
	}
}

// note takes in the outcome of the round's i'th request. The caller holds the mutex.
func (e *exchange) note(i int, res backend.AcquireResult, err error) {
	p, t := e.places[i], e.group.table
	if p.exchange != e {
		return
	}
	failure := p.note(res, err)
	if failure == nil {
		t.trip = t.Keeper.Now() - p.sent
	}
	if res.Abandon {
		// The place goes on under a new token, with the answer that the old one got.
		next, answer, delayEnds := outside, p.answer, p.delayEnds
		if p.state == refused {
			next = refused
		}
		p.exchange = nil
		e.owed = p.withdraw(e.owed)
		p.exchange, p.state, p.answer, p.delayEnds = e, next, answer, delayEnds
	}
	if failure == nil {
		e.drop(p)
		if !e.join && e.group.joinsQueues() {
			e.group.prompt() // a sweep's answer may come after the other places have queued
		}
	}
	e.failure = cmp.Or(e.failure, failure)
	e.group.ring()
}

// followUp asks again, in the background, about the queued places that were woken or
// are due for a recheck. It returns how soon the next is due. The caller holds the mutex.
func (g *group) followUp(ctx context.Context) time.Duration {
	now, next := g.table.Keeper.Now(), never
	anyWoken, anyDue := false, false
	for _, p := range g.places {
		switch {
		case p.exchange != nil || !p.inQueue():
		case p.state == woken:
			anyWoken = true
		case now >= p.recheck:
			anyDue = true
		case p.recheck != never:
			next = min(next, p.recheck-now)
		}
	}
	if !anyWoken && !anyDue {
		return next
	}

	var places []*place
	for _, p := range g.places {
		// Places that are nearly due come along, so that all share one batch.
		nearlyDue := anyDue && p.state == queued && p.recheck-now < failedRecheck/2
		if p.exchange == nil && (p.state == woken || nearlyDue) {
			places = append(places, p)
		}
	}
	g.askInBackground(ctx, plan{join: true, routine: !anyWoken}, places)
	return next
}
