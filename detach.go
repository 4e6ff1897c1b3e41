package locker

import (
	"context"
	"time"
)

// Detach turns the lock into a ticket that [Client.Resume] accepts, in any
// process. It extends the lease to at least ttl, which must cover the ticket's
// journey, and then ends the lock's context and its renewal. Unlock and Close
// leave the key alone from then on. After an error the lock is as it was.
//
// The ticket is printable ASCII, and a secret: whoever has it can take the
// lock. A lock on several keys, one that is nested or has holds nested in it,
// and that of [Client.Once] cannot be detached.
func (l *Lock) Detach(ctx context.Context, ttl time.Duration) (ticket string, err error) {
	held := l.leases[0]
	if held.client.features.Transfer == nil {
		return "", unsupported("Detach and Resume")
	}
	held.mu.Lock()
	err = held.detachable(l)
	held.mu.Unlock()
	if err != nil {
		return "", err
	}
	if err := l.Extend(ctx, ttl); err != nil {
		return "", err
	}
	return held.detach(l)
}

// detachable reports why lock cannot be detached. The caller holds l.mu.
func (l *lease) detachable(lock *Lock) error {
	switch {
	case l.cause != nil:
		return l.cause
	case l.state != leaseHeld || lock.retired():
		return lost(l.key, "was unlocked or detached")
	case len(lock.leases) > 1:
		return invalid("a lock on several keys cannot be detached")
	case len(l.holds) > 1:
		return invalid("a lock with nested holds cannot be detached")
	case l.once:
		return invalid("the lock of Once cannot be detached")
	}
	return nil
}

func (l *lease) detach(lock *Lock) (string, error) {
	l.mu.Lock()
	if err := l.detachable(lock); err != nil {
		l.mu.Unlock()
		return "", err
	}
	l.finish(leaseDetached)
	lock.retire()
	owed, from := l.owed(), l.origin
	l.mu.Unlock()

	defer l.client.life.remove(l)
	l.emit(from, EventDetach, nil)
	t := ticket{key: l.key, token: l.token, mode: lock.mode, minHold: owed.request().Linger}
	return t.encode(), nil
}

// Resume takes over the lock that a ticket from [Lock.Detach] stands for. The
// lock keeps its fence and mode, and its metadata unless the options give any.
// It gets a new lease from the options, and what was left of a minimum hold
// counts from now.
//
// A ticket works once. One that was used or has lapsed is [ErrLost], and one
// that is malformed is [ErrInvalid]. If Resume fails without learning the
// store's answer, the ticket may be spent, and then the key is freed.
func (c *Client) Resume(ctx context.Context, ticket string, opts ...LockOption) (*Lock, error) {
	t, err := parseTicket(ticket)
	if err != nil {
		return nil, err
	}
	req := c.request([]string{t.key}, opts)
	req.ticket = t
	req.force(t.mode, "the ticket")
	return c.acquire(ctx, req)
}

// minHold is the request's minimum hold, or its ticket's if that is longer.
func (r *Request) minHold() time.Duration {
	if r.ticket != nil {
		return max(r.MinHold, r.ticket.minHold)
	}
	return r.MinHold
}
