package wait

import (
	"context"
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
}

// arrive makes the first attempt for a key, which is the only one of keys.
func (c *Call) arrive(ctx context.Context, keys []string) (won Grant, err error) {
	t := c.table
	var e *exchange // once the call is a waiter
	err = t.sender.Send(ctx, func(op context.Context) error {
		if e != nil {
			return e.round(ctx, op)
		}
		if err := t.Keeper.Admit(op, keys[0]); err != nil {
			return err
		}
		a := arrival{token: newToken(), sent: t.Keeper.Now(), join: t.joinsQueues(&c.terms)}
		req := c.terms.request(keys[0], a.token)
		if a.join {
			t.mu.Lock()
			req.Place = t.expect(a.token, nil, &c.terms, a.sent)
			t.mu.Unlock()
		}
		res, err := t.Store.Acquire(op, req)
		now := t.Keeper.Now()
		if err != nil || res.Outcome != backend.Granted || res.Abandon || c.terms.tooLate(now-a.sent) {
			e = c.becomeWaiter(keys, a, res, err)
			return e.outcome(ctx, op)
		}
		if a.join {
			t.mu.Lock()
			t.forget(a.token)
			t.mu.Unlock()
		}
		grant := lease.Grant{Key: keys[0], Token: a.token, Fence: res.Fence, Weight: c.terms.Weight, Sent: a.sent, Length: c.terms.TTL}
		won = t.keep(grant, &c.terms, c.alone())
		return nil
	})
	if e == nil {
		return won, err
	}
	return c.waiter.try(ctx, attempt{asked: true, failure: e.finish(ctx, err)})
}

// becomeWaiter gives the call a waiter whose exchange has just had the outcome of the first
// request. It returns that exchange.
func (c *Call) becomeWaiter(keys []string, a arrival, res backend.AcquireResult, err error) *exchange {
	t := c.table
	w := t.newWaiter(keys, &c.terms, c.alone())
	c.waiter = w

	t.mu.Lock()
	defer t.mu.Unlock()
	p := w.group.places[0]
	p.token, p.state, p.attempt, p.unheard, p.sent = a.token, outside, 1, 1, a.sent
	if a.join {
		if early := t.places[a.token]; early != nil {
			p.state, p.claim = woken, early.claim
		}
		t.places[a.token] = p
	}
	e := w.group.newExchange(plan{join: a.join, newWork: true}, w.group.places)
	e.note(0, res, err)
	return e
}
