package locker

import (
	"context"
	"sync/atomic"
	"time"

	tickets "github.com/locker/locker/internal/ticket"
)

// Detach turns the lock into a ticket that [Client.Resume] accepts, in any
// process. It extends the lease to at least ttl, which must cover the ticket's
// journey, and then ends the lock's context and its renewal. Unlock and Close
// leave the key alone from then on. After an error the lock is as it was.
//
// The ticket is printable ASCII, and a secret: whoever has it can take the
// lock. A lock on several keys, one that is nested or has holds nested in it,
// that of [Client.Once], and one with [WithWeight] or [Resizable] cannot be detached.
func (l *Lock) Detach(ctx context.Context, ttl time.Duration) (ticket string, err error) {
	h := &l.holds[0]
	g := h.grant
	if g.client.features.Transfer == nil {
		return "", unsupported("Detach and Resume")
	}
	if err := h.ifLive(h.detachableLocked); err != nil {
		return "", err
	}
	if err := l.Extend(ctx, ttl); err != nil {
		return "", err
	}
	// After a local hand-off, the store has yet to learn the holder's fence.
	if err := l.operate(func() error { return g.Lease.Adopt(ctx, g.Fence) }); err != nil {
		return "", err
	}

	t := tickets.Ticket{Key: h.key(), Token: g.Lease.Token}
	if g.holdUntil != nil {
		t.MinHold = max(time.Until(*g.holdUntil), 0)
	}
	if err := h.ifLive(func() error {
		err := h.detachableLocked()
		g.detached, t.Mode = err == nil, h.mode()
		return err
	}); err != nil {
		return "", err
	}
	l.retire()
	defer g.Turn.End()
	if _, err := g.Lease.End(); err != nil {
		return "", err
	}
	g.report.emit(EventDetach, nil)
	return t.Encode(), nil
}

func (h *hold) detachableLocked() error {
	if !h.grant.portable {
		return invalid("a lock with WithWeight or Resizable cannot be detached")
	}
	return h.soleLocked("detached")
}

// Resume takes over the lock that a ticket from [Lock.Detach] stands for. The
// lock keeps its fence and mode, and its metadata unless the options give any.
// It gets a new lease from the options, and what was left of a minimum hold
// counts from now.
//
// A ticket works once. One that was used or has lapsed is [ErrLost], and one
// that is malformed is [ErrInvalid]. If Resume fails without learning the
// store's answer, the ticket may be spent, and then the key is freed.
//
// Resume passes through middleware, but locks only the ticket's key, whatever
// middleware does to the request's keys.
func (c *Client) Resume(ctx context.Context, ticket string, opts ...LockOption) (*Lock, error) {
	t, err := tickets.Parse(ticket)
	if err != nil {
		return nil, err
	}
	if validateKey(t.Key) != nil || t.MinHold > maxTTL {
		return nil, tickets.ErrDamaged
	}
	req := c.request([]string{t.Key}, opts)
	req.resume = &resumption{Ticket: t}
	req.force(t.Mode, "the ticket")

	lock, err := c.acquire(ctx, req)
	if err != nil || req.resume.redeemed.Load() {
		return lock, err
	}
	_ = lock.Unlock() // nothing was done under it
	return nil, invalid("middleware replaced the request of Resume")
}

// resumption is a ticket on its way through middleware. The ticket has the key as
// the store knows it, so what middleware makes of the request's keys is ignored.
type resumption struct {
	tickets.Ticket
	redeemed atomic.Bool
}

// useTicketKey makes a request of Resume ask for the ticket's key and no other.
func (r *Request) useTicketKey() error {
	if r.resume == nil {
		return nil
	}
	if r.resume.redeemed.Load() {
		return invalid("middleware sent the request of Resume on again after it had succeeded; to take a further key, make a new Request")
	}
	r.Keys = []string{r.resume.Key}
	return nil
}
