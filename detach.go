package locker

import (
	"cmp"
	"context"
	"slices"
	"strings"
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
// Resume passes through middleware. Whatever that makes of the request's key, it
// is the ticket's key that is locked.
func (c *Client) Resume(ctx context.Context, ticket string, opts ...LockOption) (*Lock, error) {
	r := new(resumption)
	lock, err := c.resume(ctx, ticket, r, opts)
	if r.replacement != "" {
		return c.resume(ctx, r.replacement, &resumption{namedOnly: true}, opts)
	}
	return lock, err
}

func (c *Client) resume(ctx context.Context, ticket string, r *resumption, opts []LockOption) (lock *Lock, err error) {
	if r.Ticket, err = tickets.Parse(ticket); err != nil {
		return nil, err
	}
	if validateKey(r.Key) != nil || r.MinHold > maxTTL {
		return nil, tickets.ErrDamaged
	}
	req := c.request([]string{r.Key}, opts)
	req.resume = r
	req.force(r.Mode, "the ticket")

	lock, err = c.acquire(ctx, req)
	if err != nil || r.redeemed.Load() != nil {
		return lock, err
	}
	_ = lock.Unlock() // nothing was done under it
	return nil, invalid("middleware replaced the request of Resume")
}

// resumption is a ticket on its way through middleware. That may rewrite its key,
// which has been through any rewriting once already, and may copy the request to
// take further keys.
//
// The first request redeems the ticket, whatever its key. If that key was not
// recognized and a later request's is, the first was for a further key. The lock
// then becomes a ticket again, and Resume starts over with namedOnly.
type resumption struct {
	tickets.Ticket
	namedOnly   bool                 // only a request that names the key redeems the ticket
	guessed     atomic.Bool          // one that did not has tried to
	redeemed    atomic.Pointer[Lock] // the lock that the ticket became
	replacement string               // the ticket that this lock became again
}

// namedBy reports whether keys have the ticket's, or that key with a prefix or a
// suffix of its own again.
func (r *resumption) namedBy(keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool {
		prefix, prefixed := strings.CutSuffix(key, r.Key)
		suffix, suffixed := strings.CutPrefix(key, r.Key)
		return prefixed && strings.HasPrefix(r.Key, prefix) || suffixed && strings.HasSuffix(r.Key, suffix)
	})
}

// claims reports whether a request for keys has to do with the ticket.
func (r *resumption) claims(keys []string) bool {
	switch {
	case r == nil:
		return false
	case r.redeemed.Load() != nil:
		return r.guessed.Load()
	}
	return !r.namedOnly || r.namedBy(keys)
}

// useTicket makes a request of Resume one for the ticket's key, or an ordinary one.
func (r *Request) useTicket(ctx context.Context) (err error) {
	resume := r.resume
	if !resume.claims(r.Keys) {
		r.resume = nil
		return nil
	}
	named, earlier := resume.namedBy(r.Keys), resume.redeemed.Load()
	if earlier == nil {
		resume.guessed.Store(!named)
		r.Keys = []string{resume.Key}
		return nil
	}
	if named {
		resume.replacement, err = earlier.Detach(ctx, r.TTL)
	}
	return cmp.Or(err, invalid("middleware asks for several keys, and the first is not the ticket's"))
}
