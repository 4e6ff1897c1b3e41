package lease

import (
	"context"
	"errors"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

// Release describes a release that the client owes the store.
type Release struct {
	Key, Token string
	Tombstone  bool
	// Remember, Value and Fingerprint are the record of Once, if there is one to write.
	Remember           time.Duration
	Value, Fingerprint string
	// HoldUntil is the end of the minimum hold, if any.
	HoldUntil time.Time
	// Lasts is how long the token may keep the key without this release.
	Lasts time.Duration
	// Queued means that the token may have a place in a queue.
	Queued bool

	inDoubt    bool    // a send has failed, and yet may have run
	doubtSince instant // when the first such send began
}

// request returns the request for one send. It is built each time, because what is left
// of the minimum hold shrinks.
func (r *Release) request() backend.ReleaseRequest {
	req := backend.ReleaseRequest{
		Key: r.Key, Token: r.Token, Tombstone: r.Tombstone, Remember: r.Remember, Value: r.Value, Fingerprint: r.Fingerprint,
	}
	if !r.HoldUntil.IsZero() {
		req.Linger = max(time.Until(r.HoldUntil), 0)
	}
	return req
}

// note takes in what came of a send. It returns ErrLost only if no earlier send
// explains why the token is gone.
func (r *Release) note(err error, began, now instant) error {
	if !r.inDoubt {
		r.inDoubt, r.doubtSince = rpc.InDoubt(err), began
		return err
	}
	// If the earlier send ran and wrote a record, the store recognises this one by
	// that record, but only for as long as the record lasts.
	if errors.Is(err, backend.ErrLost) && now-r.doubtSince >= ValidFor(r.Remember) {
		return nil
	}
	return err
}

// Release gives back the key of a lease that lasted until its End. After
// ErrUnavailable it goes on in the background.
func (k *Keeper) Release(r Release) error {
	err := k.sender.SendDetached(func(ctx context.Context) error {
		began := k.Now()
		err := k.store.Release(ctx, r.request())
		return r.note(err, began, k.Now())
	})
	switch {
	case err == nil:
	case errors.Is(err, backend.ErrLost):
		return rpc.Lost(r.Key, "was gone from the store at Unlock")
	case errors.Is(err, rpc.ErrUnavailable):
		k.ReleaseLater(r)
	}
	return err
}
