package wait

import (
	"context"
	"errors"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/rpc"
)

// Terms is what a call asks of its keys.
type Terms struct {
	TTL, MinHold time.Duration
	Mode         backend.Mode
	Weight       int
	Metadata     string
	// Ticket is the token to take the key from, for Resume.
	Ticket string

	// Anonymous means that the call has no metadata, and inherits none from a ticket.
	Anonymous            bool
	NoRenewal, Resizable bool
	Once, WantValue      bool
	// Any means that one of the keys will do.
	Any bool
	// Patient means that further attempts may follow, so the call joins queues.
	Patient bool
}

// maxClaimedTTL is the longest TTL with which a call uses a claim without asking first. A
// caller who chose a longer TTL wants to survive a longer outage than a claim would.
const maxClaimedTTL = 10 * time.Second

// lasts is how long the store is asked to keep the key.
func (t *Terms) lasts() time.Duration { return max(t.TTL, t.MinHold) }

// asksFirst reports whether the call confirms a claim with the store before it uses it.
// Some calls cannot count on a renewal to make the lease whole, and Once must look for
// a record. A call with metadata asks so that onlookers, who take that for the holder's
// name, can tell a living holder from a claim that was made for a dead waiter.
func (t *Terms) asksFirst() bool {
	return t.NoRenewal || t.MinHold > 0 || t.TTL > maxClaimedTTL || t.Once || t.Metadata != ""
}

// tooLate reports whether a grant that took this long to arrive is of no use.
func (t *Terms) tooLate(took time.Duration) bool { return took >= lease.ValidFor(t.TTL) }

func (t *Table) request(terms *Terms, key, token string) backend.AcquireRequest {
	req := backend.AcquireRequest{
		Key: key, Token: token, TTL: terms.lasts(), Mode: terms.Mode, Weight: terms.Weight,
		Resizable: terms.Resizable, Metadata: terms.Metadata, Once: terms.Once, WantValue: terms.WantValue,
	}
	if terms.Anonymous {
		req.Metadata = t.Anonymous
	}
	return req
}

// Grant is a key that a call has won.
type Grant struct {
	Lease *lease.Lease
	// Fence is the holder's, which after a local hand-off is not the lease's.
	Fence int64
	Turn  *Turn
}

// keep makes a lease of the store's grant. Unless the call wants this key alone, even a
// fixed lease is renewed while it waits for the others.
func (t *Table) keep(g lease.Grant, terms *Terms, alone bool) Grant {
	return Grant{Lease: t.Keeper.Add(g, terms.TTL, !terms.NoRenewal || !alone), Fence: g.Fence}
}

// Call is the progress of one request towards its lock, across attempts. One
// goroutine at a time calls its methods, and End must follow the last.
type Call struct {
	table *Table
	keys  []string
	terms Terms

	grants   []Grant // for keys[:len(grants)], unless any key will do
	first    [1]Grant
	waiter   *waiter // for what is wanted next
	stride   int     // how many more keys to ask for at once
	last     error   // the last failure that may pass
	cleaning []<-chan struct{}
	timer    *time.Timer // for Pause
}

// Start returns a call for keys. Unless any will do, they must be sorted, which
// is what rules out deadlock.
func (t *Table) Start(keys []string, terms Terms) *Call {
	c := t.spareCalls.Get().(*Call)
	c.table, c.keys, c.terms, c.grants, c.stride = t, keys, terms, c.first[:0], len(keys)
	return c
}

// End gives up as GiveUp does, and returns the call to the pool. It must not be used
// again.
func (c *Call) End() {
	c.GiveUp()
	t := c.table
	*c = Call{timer: c.timer}
	t.spareCalls.Put(c)
}

// Terms returns the terms that the call was started with.
func (c *Call) Terms() *Terms { return &c.terms }

// Attempt tries once for the keys that are still missing. The grants remain the
// call's to give up until HandedOver.
func (c *Call) Attempt(ctx context.Context) ([]Grant, error) {
	err := c.gather(ctx)
	if err == nil {
		err = c.complete(ctx)
	}
	if err == nil {
		return c.grants, nil
	}
	err = c.failure(ctx, err)
	if !Retryable(err) {
		c.withdraw()
	}
	return nil, err
}

// HandedOver says that the grants have a holder.
func (c *Call) HandedOver() { c.grants = nil }

// alone reports whether one key is all that the call wants.
func (c *Call) alone() bool { return len(c.keys) == 1 || c.terms.Any }

func (c *Call) satisfied() bool {
	return len(c.grants) == len(c.keys) || c.terms.Any && len(c.grants) > 0
}

// gather takes keys until it has what it wants, or one fails.
func (c *Call) gather(ctx context.Context) error {
	if c.terms.Any && !c.terms.Patient {
		return c.takeFirstFree(ctx)
	}
	for !c.satisfied() {
		next := c.keys[len(c.grants):]
		if !c.terms.Any {
			next = next[:1]
		}
		if err := c.take(ctx, next); err != nil {
			return err
		}
		if c.satisfied() {
			break
		}
		// A patient call goes on to queue for the key that was busy.
		if err := c.takeFree(ctx); err != nil && (!c.terms.Patient || !errors.Is(err, ErrBusy)) {
			return err
		}
	}
	return nil
}

// take makes an attempt for one of keys.
func (c *Call) take(ctx context.Context, keys []string) error {
	t := c.table
	if t.Life.Accepting.Err() != nil {
		return rpc.ErrClosed
	}
	// These need a waiter from the start: a choice of keys, a ticket, and a shared group.
	if c.waiter == nil && (len(keys) > 1 || c.terms.Ticket != "" || t.sharingOf(&c.terms, c.alone()) != private) {
		c.waiter = t.newWaiter(keys, &c.terms, c.alone())
	}
	var g Grant
	var err error
	if c.waiter == nil {
		g, err = c.arrive(ctx, keys)
	} else {
		g, err = c.waiter.try(ctx, attempt{})
	}
	if err == nil {
		c.grants = append(c.grants, g)
		c.leave()
	}
	return err
}

// takeFirstFree asks for one key after another. Asking for all at once would
// make the free ones look busy to others, who do not wait either.
//
// A lock delay holds back only the keys of one server, so the others are still tried. If
// none is granted, the answer is the delay and not ErrBusy, since the delayed key may be
// free.
func (c *Call) takeFirstFree(ctx context.Context) (answer error) {
	for i := range c.keys {
		err := c.take(ctx, c.keys[i:i+1])
		if _, delayed := errors.AsType[*backend.DelayError](err); !delayed && !errors.Is(err, ErrBusy) {
			return err
		}
		answer = weightier(answer, err)
		c.leave()
	}
	return answer
}

// takeFree asks for the next keys all at once, without queueing, and keeps those
// before the first that it does not get. The rest are given back, since holding
// them meanwhile could deadlock. Next time it asks for about twice as many as it has
// just won, so that many busy keys cost no more than a few requests each.
func (c *Call) takeFree(ctx context.Context) error {
	t, keys, terms := c.table, c.keys[len(c.grants):], c.terms
	terms.Patient = false
	w := t.newWaiter(keys[:min(c.stride, len(keys))], &terms, false)
	c.waiter, c.stride = w, 1
	defer c.leave()

	t.mu.Lock()
	defer t.mu.Unlock()
	err := w.ask(ctx)
	for _, p := range w.group.places {
		g, ok := w.collect(p)
		if !ok && p.answer != nil {
			return p.answer
		} else if !ok {
			return err
		}
		c.grants = append(c.grants, g)
		c.stride += 2
	}
	return nil
}

// complete makes sure that the leases are fit to hand over. Those that were won
// early have aged while the call waited for the rest.
func (c *Call) complete(ctx context.Context) (err error) {
	if terms := &c.terms; len(c.grants) > 1 && (terms.NoRenewal || terms.MinHold > 0) {
		err = rpc.Each(c.grants, func(g *Grant) error { return g.Lease.Extend(ctx, terms.TTL, terms.lasts()) })
	}
	for _, g := range c.grants {
		if g.Lease.Check() != nil {
			c.withdraw() // start again, rather than take one key out of order
			return rpc.Unavailable(errors.New("a lease ended before the lock was complete"))
		}
	}
	if c.table.Life.Accepting.Err() != nil {
		return rpc.ErrClosed
	}
	return err
}

// failure notes why an attempt failed, and returns the error for it.
func (c *Call) failure(ctx context.Context, err error) error {
	switch {
	case c.table.Life.Accepting.Err() != nil:
		return rpc.ErrClosed
	case ctx.Err() != nil && errors.Is(err, ctx.Err()) && c.last != nil:
		// The wait ended in the middle of a request, which says nothing about the store. Report
		// the store's last answer instead.
		return rpc.WaitEnded(ctx, c.last)
	case Retryable(err):
		c.last = err
	}
	return err
}

// Pause waits for d after the failure last. Meanwhile it follows up the call's wake-ups,
// and it returns early if that settles the call. An error means that the wait is over.
//
// The zero Call can pause too. It has no table, so closing tells it of its client's end.
func (c *Call) Pause(ctx context.Context, closing <-chan struct{}, d time.Duration, last error) error {
	c.last = last
	known, start := c.waiter.answer(), time.Now()
	for {
		left := d - time.Since(start)
		news, idle, bell := c.waiter.tend(ctx, left)
		if news {
			// Attempts prompted by a wake-up don't count against the retry policy.
			if err := c.gather(ctx); err == nil || !Retryable(c.failure(ctx, err)) {
				return nil
			}
			known = c.waiter.answer()
		} else if idle > 0 {
			sleep(ctx, closing, bell, &c.timer, idle)
		}

		select {
		case <-closing:
			return rpc.ErrClosed
		default:
		}
		if ctx.Err() != nil {
			if answer := c.waiter.answer(); answer != known && Retryable(answer) { //nolint:errorlint // it is news if it is another value
				c.last = answer
			}
			return rpc.WaitEnded(ctx, c.last)
		}
		if left <= 0 {
			return nil
		}
	}
}

// leave ends the waiter, if there is one.
func (c *Call) leave() {
	if w := c.waiter; w != nil {
		c.waiter = nil
		c.giveBack(w.leave())
	}
}

// withdraw starts to return to the store whatever the call has won or may have won.
func (c *Call) withdraw() {
	c.leave()
	var owed []lease.Release
	for _, g := range c.grants {
		if !g.Turn.Pass() {
			r, _ := g.Lease.End() // lost or not, it is released
			r.Lasts = max(r.Lasts, c.terms.MinHold)
			owed = append(owed, r)
			g.Turn.End()
		}
	}
	c.grants = c.grants[:0]
	c.giveBack(owed)
}

func (c *Call) giveBack(owed []lease.Release) {
	if len(owed) > 0 {
		c.cleaning = append(c.cleaning, c.table.Keeper.ReleaseLater(owed...))
	}
}

// GiveUp returns to the store whatever the call has won or may have won, and
// waits a moment for that. Another attempt starts afresh.
func (c *Call) GiveUp() {
	c.withdraw()
	lease.AwaitBriefly(c.cleaning...)
	c.cleaning = nil
}
