package locker

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/locker/locker/backend"
	tickets "github.com/locker/locker/internal/engine/ticket"
)

// Resume takes over the lock that a ticket from [Lock.Detach] stands for. The
// lock keeps its fence and mode, and its metadata unless the options give any.
// It gets a new lease from the options, and what was left of a minimum hold
// counts from now.
//
// A ticket works once. One that was used or has lapsed is [ErrLost], and one
// that is malformed is [ErrInvalid]. If Resume fails without learning the
// store's answer, the ticket may be spent, and then the key is freed.
//
// Resume passes through middleware. However that rewrites the request's key, it
// is the ticket's key that is locked; see [Middleware].
func (c *Client) Resume(ctx context.Context, ticket string, opts ...LockOption) (*Lock, error) {
	t, err := tickets.Parse(ticket)
	if err != nil {
		return nil, err
	}
	if validateKey(t.Key) != nil || t.MinHold > maxTTL {
		return nil, tickets.ErrDamaged
	}
	req := c.request([]string{t.Key}, opts)
	req.force(t.Mode, "the ticket")

	first := &resumption{Ticket: t, mayRehearse: true}
	req.resume = first
	lock, err := c.acquire(ctx, req)
	if requests := first.rehearsed.Load(); requests > 0 {
		rewritten := err == nil && !first.named.Load()
		if rewritten && requests > 1 {
			return nil, invalid("middleware asks for several keys, and none is the ticket's")
		}
		req.resume = &resumption{Ticket: t, anyKey: rewritten}
		lock, err = c.acquire(ctx, req)
	}
	if err != nil || req.resume.redeemed.Load() {
		return lock, err
	}
	_ = lock.Unlock() // nothing was done under it
	return nil, invalid("middleware replaced the request of Resume")
}

// resumption is a ticket on its way through middleware. Middleware may rewrite the
// ticket's key, although that key was rewritten when it was first locked. It may also
// copy the request to take further keys, and those requests must not spend the ticket.
//
// If the first request's key is not recognized, it could be either of those. That pass
// through the middleware then becomes a rehearsal, which locks nothing and only shows
// which keys the middleware asks for. Resume then makes a second pass for the real lock.
type resumption struct {
	tickets.Ticket
	anyKey   bool // whichever key is asked for stands for the ticket's
	redeemed atomic.Bool

	mayRehearse bool         // this is the first pass
	rehearsed   atomic.Int64 // how many requests the rehearsal has answered
	named       atomic.Bool  // one of them had the ticket's key
}

// namedBy reports whether one of keys is the ticket's. It also accepts that key with its
// own prefix or suffix repeated, as middleware that adds one produces: "app:app:k" for
// "app:k".
func (r *resumption) namedBy(keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool {
		prefix, prefixed := strings.CutSuffix(key, r.Key)
		suffix, suffixed := strings.CutPrefix(key, r.Key)
		return prefixed && strings.HasPrefix(r.Key, prefix) || suffixed && strings.HasSuffix(r.Key, suffix)
	})
}

// redeemedBy reports whether a request for keys is the one for the ticket.
func (r *resumption) redeemedBy(keys []string) bool {
	return r != nil && !r.redeemed.Load() && r.rehearsed.Load() == 0 && (r.anyKey || r.namedBy(keys))
}

// rehearses reports whether a request for keys is part of a rehearsal.
func (r *resumption) rehearses(keys []string) bool {
	return r != nil && r.mayRehearse && !r.redeemed.Load() && !r.redeemedBy(keys)
}

// rehearse answers a request with a lock that is over already, so that no work can
// count on it.
func (r *resumption) rehearse(ctx context.Context, keys []string) (*Lock, error) {
	r.rehearsed.Add(1)
	if r.namedBy(keys) {
		r.named.Store(true)
	}
	stage := New(noStore{}, WithoutReentrancy())
	defer stage.Close()
	lock, err := stage.LockAll(ctx, keys)
	if err != nil {
		return nil, err
	}
	return lock, lock.Unlock()
}

// noStore is a backend that grants everything and keeps nothing.
type noStore struct{}

func (noStore) Features() backend.Features { return backend.Features{} }

func (noStore) Acquire(context.Context, backend.AcquireRequest) (backend.AcquireResult, error) {
	return backend.AcquireResult{Outcome: backend.Granted}, nil
}

func (noStore) Extend(context.Context, backend.ExtendRequest) error   { return nil }
func (noStore) Release(context.Context, backend.ReleaseRequest) error { return nil }
