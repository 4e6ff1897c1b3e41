package memory

import (
	"context"
	"fmt"
	"time"

	"github.com/locker/locker/backend"
)

const tombstoneLife = 30 * time.Second

// tombstone names a token that is to be granted nothing.
type tombstone struct{ key, token string }

func (b *Backend) bury(key, token string, now time.Time) {
	b.tombstones[tombstone{key, token}] = now.Add(tombstoneLife)
}

func (b *Backend) buried(key, token string, now time.Time) bool {
	return b.tombstones[tombstone{key, token}].After(now)
}

// nextFence follows the clock, so that fences also rise across a restart of the
// process, for the sake of a resource that outlives it.
func (b *Backend) nextFence(now time.Time, floor int64) int64 {
	b.fence = max(b.fence+1, now.UnixMicro(), floor)
	return b.fence
}

// Acquire implements [backend.Backend].
func (b *Backend) Acquire(ctx context.Context, req backend.AcquireRequest) (res backend.AcquireResult, err error) {
	err = b.atomically(ctx, req.Key, func(l *lock, now time.Time) (err error) {
		res, err = b.acquire(l, now, &req)
		return err
	})
	return res, err
}

func (b *Backend) acquire(l *lock, now time.Time, req *backend.AcquireRequest) (backend.AcquireResult, error) {
	if h := l.find(req.Token); h != nil && h.state == lingering || b.buried(req.Key, req.Token, now) {
		return backend.AcquireResult{Holder: l.soonest(now)}, nil
	}
	if req.Once && l.doneBy != "" {
		l.leave(req.Token)
		l.drop(req.Token)
		b.advance(l, now, true, "")
		return backend.AcquireResult{Outcome: backend.Done}, nil
	}

	b.advance(l, now, false, req.Token)
	h, ends := l.find(req.Token), now.Add(req.TTL)
	switch {
	case h != nil:
		if h.state == claimed {
			h.state, h.ends = held, ends
		}
		h.extend(ends)
		if req.MinFence > h.fence {
			// Only holders that hold together need fences that no other has.
			if h.fence = b.nextFence(now, req.MinFence); l.mode == (backend.Mode{}) {
				h.fence = req.MinFence
			}
		}
	case len(l.waiters) == 0 && l.admits(req.Mode):
		h = &holder{token: req.Token, fence: b.nextFence(now, req.MinFence), metadata: req.Metadata, ends: ends}
		l.add(req.Mode, h)
	case req.Mode.Permits > 0 && l.mode.Permits > 0 && req.Mode != l.mode:
		return backend.AcquireResult{}, fmt.Errorf("%w: %.100q is held with %d permits, not %d",
			backend.ErrInvalid, req.Key, l.mode.Permits, req.Mode.Permits)
	default:
		return l.refuse(req, now), nil
	}
	return backend.AcquireResult{Outcome: backend.Granted, Fence: h.fence}, nil
}

// refuse answers Busy, with a place in the queue if the request asks for one.
func (l *lock) refuse(req *backend.AcquireRequest, now time.Time) backend.AcquireResult {
	res := backend.AcquireResult{Holder: l.soonest(now)}
	if req.Place.Attempt > 0 {
		res.Recheck = recheckLimit
		if l.join(req, now) == 0 {
			// A lease that lapses wakes nobody.
			res.Recheck = min(recheckLimit, res.Holder.TTL+time.Millisecond)
		}
	}
	return res
}

// Extend implements [backend.Backend].
func (b *Backend) Extend(ctx context.Context, req backend.ExtendRequest) error {
	return b.atomically(ctx, req.Key, func(l *lock, now time.Time) error {
		h := l.find(req.Token)
		if h == nil || h.state != held || req.Fence != 0 && req.Fence != h.fence {
			return backend.ErrLost
		}
		h.extend(now.Add(req.TTL))
		return nil
	})
}

// Release implements [backend.Backend].
func (b *Backend) Release(ctx context.Context, req backend.ReleaseRequest) error {
	return b.atomically(ctx, req.Key, func(l *lock, now time.Time) error {
		if req.Tombstone {
			b.bury(req.Key, req.Token, now)
		}
		h, wasFirst := l.find(req.Token), l.place(req.Token) == 0
		switch {
		case h == nil:
			l.leave(req.Token)
		case h.state == lingering:
		case req.Linger > 0:
			h.state, h.ends = lingering, now.Add(req.Linger)
		default:
			l.drop(req.Token)
		}
		done := req.Remember > 0 && (h != nil || l.doneBy == req.Token)
		if done {
			l.doneBy, l.doneEnds = req.Token, now.Add(req.Remember)
		}

		waiting := len(l.waiters)
		b.advance(l, now, done, "")
		// The first waiter has timed its next request by what it last saw.
		if len(l.waiters) > 0 && (req.Linger > 0 || h == nil && (wasFirst || len(l.waiters) < waiting)) {
			b.wake(l.waiters[0], 0)
		}
		if h == nil && !done {
			return backend.ErrLost
		}
		return nil
	})
}

func (b *Backend) transfer(ctx context.Context, req backend.TransferRequest) (fence int64, err error) {
	err = b.atomically(ctx, req.Key, func(l *lock, now time.Time) error {
		h := l.find(req.To)
		resent := h != nil
		if !resent {
			h = l.find(req.From)
		}
		if h == nil || h.state != held || b.buried(req.Key, req.To, now) {
			return backend.ErrLost
		}
		if ends := now.Add(req.TTL); resent {
			h.extend(ends)
		} else {
			h.token, h.ends = req.To, ends
		}
		if req.Metadata != "" {
			h.metadata = req.Metadata
		}
		b.bury(req.Key, req.From, now)
		fence = h.fence
		return nil
	})
	return fence, err
}
