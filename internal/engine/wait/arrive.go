package wait

import (
	"context"
	"errors"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/lease"
)

// Most keys are free. So a call sends its first request for a key by itself, and becomes
// a waiter only if the answer is not a grant. That request already asks for a place in the
// queue, so a busy key costs no second one.

// arrival is a call's first request for a key.
type arrival struct {
	token string
	sent  time.Duration
	join  bool // it asks for a place in the queue

	res backend.AcquireResult
	err error
}

var errUnanswered = errors.New("the request was not answered")

// arrive makes the first attempt for a key. keys has one element.
func (c *Call) arrive(ctx context.Context, keys []string) (won Grant, err error) {
	var e *exchange // nil until the call becomes a waiter
	err = c.table.sender.Send(ctx, func(op context.Context) error {
		if e != nil {
			return e.round(ctx, op)
		}
		if err := c.table.Keeper.Admit(op, keys[0]); err != nil {
			return err
		}
		won, e = c.askFirst(op, keys)
		if e != nil {
			return e.outcome(ctx, op)
		}
		return nil
	})
	if e == nil {
		return won, err
	}
	return c.waiter.try(ctx, attempt{asked: true, failure: e.finish(ctx, err)})
}

// askFirst sends the first request. It returns a grant, or else the exchange of the waiter
// that the call has become.
func (c *Call) askFirst(ctx context.Context, keys []string) (won Grant, e *exchange) {
	t, terms := c.table, &c.terms
	a := arrival{token: newToken(), sent: t.Keeper.Now(), join: t.joinsQueues(terms), err: errUnanswered}
	req := t.request(terms, keys[0], a.token)
	if a.join {
		t.mu.Lock()
		req.Place = t.expect(a.token, nil, terms, a.sent)
		t.mu.Unlock()
	}
	// Deferred, so that the token is given back even if the store panics.
	defer func() {
		if won.Lease == nil {
			e = c.becomeWaiter(keys, &a)
		}
	}()

	a.res, a.err = t.Store.Acquire(ctx, req)
	took := t.Keeper.Now() - a.sent
	if a.err != nil || a.res.Outcome != backend.Granted || a.res.Abandon || terms.tooLate(took) {
		return Grant{}, nil
	}
	t.mu.Lock()
	t.trip = took
	if a.join {
		t.forget(a.token)
	}
	t.mu.Unlock()
	grant := lease.Grant{Key: keys[0], Token: a.token, Fence: a.res.Fence, Weight: terms.Weight, Sent: a.sent, Length: terms.TTL}
	return t.keep(grant, terms, c.alone()), nil
}

// becomeWaiter gives the call a waiter, in the state that it would be in if it had sent the
// first request itself. It returns that request's exchange.
func (c *Call) becomeWaiter(keys []string, a *arrival) *exchange {
	t := c.table
	c.waiter = t.newWaiter(keys, &c.terms, c.alone())

	t.mu.Lock()
	defer t.mu.Unlock()
	g := c.waiter.group
	p := g.places[0]
	p.token, p.state, p.attempt, p.unheard, p.sent = a.token, outside, 1, 1, a.sent
	if a.join {
		if early := t.places[a.token]; early != nil {
			p.state, p.claim = woken, early.claim
		}
		t.places[a.token] = p
	}
	e := g.newExchange(plan{join: a.join, newWork: true}, g.places)
	e.note(0, a.res, a.err)
	return e
}
