package locker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// call is the progress of one request towards its lock: the leases won so far,
// and the bid for the next key. Retry keeps a call across attempts; without
// Retry a call has one.
type call struct {
	// mu is held by whoever works on the call. It matters only if middleware
	// inside Retry makes attempts concurrently.
	mu sync.Mutex

	patient bool    // further attempts may follow, so join queues
	ended   bool    // no further attempt belongs to this call
	reached bool    // an attempt has come this far since the last pause
	client  *Client // nil until the first attempt
	req     Request
	keys    []string // sorted, without duplicates
	leases  []*lease // for keys[:len(leases)]
	bid     bid      // for keys[len(leases)]

	attempts int
	last     error // the last ErrBusy or ErrUnavailable
	verdict  error // a final error met between attempts, for the next one to return
}

// borrow locks the call for an attempt, unless there is no such call or the
// attempt is not a repeat of its request.
func (c *call) borrow(client *Client, req *Request) bool {
	if c == nil || !c.mu.TryLock() {
		return false
	}
	if !c.ended && (c.client == nil || c.client == client && sameLease(&c.req, req)) {
		return true
	}
	c.mu.Unlock()
	return false
}

func sameLease(a, b *Request) bool {
	return slices.Equal(a.Keys, b.Keys) && a.mode() == b.mode() && a.TTL == b.TTL && a.Metadata == b.Metadata &&
		a.NoRenewal == b.NoRenewal && a.MinHold == b.MinHold && a.MaxHold == b.MaxHold
}

// sortedKeys puts keys in the order in which every call takes them, which is
// what rules out deadlock.
func sortedKeys(keys []string) []string {
	if len(keys) == 1 {
		return keys
	}
	return slices.Compact(slices.Sorted(slices.Values(keys)))
}

// attempt tries once for the keys that are still missing.
func (c *call) attempt(ctx context.Context, client *Client, req *Request) (lock *Lock, err error) {
	if c.client == nil {
		if err := client.life.enter(); err != nil {
			return nil, err
		}
		c.client, c.req, c.keys = client, *req, sortedKeys(req.Keys)
	}
	c.attempts++
	c.reached = true

	if err, c.verdict = c.verdict, nil; err == nil {
		err = c.gather(ctx)
	}
	if err == nil {
		err = c.freshen(ctx)
	}
	c.emit(ctx, Event{Kind: EventAttempt, Err: withoutDone(err)})
	if err != nil {
		return nil, err
	}

	lock = newLock(ctx, req, c.leases)
	lock.fence = lock.lease(req.Keys[0]).fence
	for _, l := range lock.leases {
		l.handOver(ctx, lock, &c.req)
	}
	// Only now, so that the leases are given back if a hook panics.
	c.leases, c.ended = nil, true
	return lock, nil
}

// gather takes keys in order until it has them all or one fails.
func (c *call) gather(ctx context.Context) error {
	for len(c.leases) < len(c.keys) {
		if c.client.life.open.Err() != nil {
			return ErrClosed
		}
		l, err := c.bid.pursue(ctx, c, c.keys[len(c.leases)])
		if err != nil {
			return c.failure(ctx, err)
		}
		c.leases = append(c.leases, l)
		if err := l.start(); err != nil {
			return err
		}
	}
	return nil
}

// failure notes why an attempt failed and returns the error for it.
func (c *call) failure(ctx context.Context, err error) error {
	switch {
	case c.client.life.open.Err() != nil:
		return ErrClosed
	case ctx.Err() != nil && errors.Is(err, ctx.Err()) && c.last != nil:
		// That the wait ended in the middle of a request says nothing of the
		// store. Its last answer does.
		return waitEnded(ctx, c.last)
	case retryable(err):
		c.last = err
	}
	return err
}

// freshen makes sure that the leases are fit to hand over. Those that were won
// early have aged while the call waited for the rest.
func (c *call) freshen(ctx context.Context) error {
	var err error
	if len(c.leases) > 1 && (c.req.NoRenewal || c.req.MinHold > 0) {
		err = each(c.leases, func(l *lease) error { return l.extend(ctx, l.ttl, max(l.ttl, c.req.MinHold)) })
	}
	for _, l := range c.leases {
		if l.check() != nil {
			// Start again, rather than take one key out of order.
			c.giveUp()
			return c.failure(ctx, unavailable(errors.New("a lease ended before the lock was complete")))
		}
	}
	if err != nil {
		return c.failure(ctx, err)
	}
	return nil
}

// pause waits for d between attempts. Meanwhile it keeps the call's place in
// the queue and follows up wake-ups, and it returns early if that settles the
// call. An error means that the wait is over.
func (c *call) pause(ctx context.Context, req *Request, d time.Duration, last error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = last
	if !c.reached && c.client != nil {
		// Middleware turned the attempt away or changed it. A key that was won
		// now might never be collected.
		c.giveUp()
	}
	c.reached = false
	var closing <-chan struct{}
	if client := cmp.Or(c.client, req.client); client != nil {
		closing = client.life.open.Done()
	}

	start := time.Now()
	timer := time.NewTimer(d)
	defer timer.Stop()
	for {
		var bell <-chan struct{}
		left := d - time.Since(start)
		recheck := c.bid.queued && time.Until(c.bid.recheck) < left
		if c.bid.queued {
			bell = c.client.inbox.bell(&c.bid.mail)
		}
		if recheck {
			left = time.Until(c.bid.recheck)
		}
		timer.Reset(left)

		select {
		case <-ctx.Done():
			return waitEnded(ctx, c.last)
		case <-closing:
			return ErrClosed
		case <-bell:
		case <-timer.C:
			if !recheck {
				return nil
			}
		}
		err := c.gather(ctx)
		if !retryable(err) {
			c.verdict = err
			return nil
		}
		if time.Since(start) >= d {
			return nil
		}
	}
}

// giveUp returns to the store whatever the call has won or may have won.
func (c *call) giveUp() {
	var owed []release
	if r, ok := c.bid.withdraw(c); ok {
		owed = append(owed, r)
	}
	for _, l := range c.leases {
		owed = append(owed, l.discard())
	}
	c.leases = nil
	if len(owed) > 0 {
		c.client.cleanUpNow(owed...)
	}
}

// end must follow the last attempt, whether it succeeded, failed or panicked.
func (c *call) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	if c.client != nil {
		c.giveUp()
		c.client.life.exit()
	}
}

// emit reports an event of the call, and whether there was a hook to hear it.
func (c *call) emit(ctx context.Context, e Event) bool {
	if c.client == nil || len(c.client.hooks) == 0 {
		return false
	}
	e.Attempt = c.attempts
	c.client.emitCall(ctx, &c.req, e)
	return true
}

// report is emit for Retry, which does not hold the call's mutex.
func (c *call) report(ctx context.Context, e Event) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.emit(ctx, e)
}
