package locker

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/locker/locker/backend"
)

// Kind is the way in which a key is held.
type Kind = backend.Kind

// The kinds of hold.
const (
	KindFree      = backend.KindFree      // nobody holds the key
	KindExclusive = backend.KindExclusive // one holder
	KindShared    = backend.KindShared    // readers; see Shared
	KindPermits   = backend.KindPermits   // see WithPermits
	KindForeign   = backend.KindForeign   // another library's lock, or somebody's data
)

// Holder describes one holder of a key: its Fence, its Metadata and the TTL
// that is left of its lease.
type Holder = backend.Holder

// Info describes a key at one moment.
type Info struct {
	Kind Kind
	// Permits is the limit on holders, for KindPermits.
	Permits int
	// Holders are in order of their fences. A foreign key has none.
	Holders []Holder
	// TTL is the time until the last lease lapses. It is negative if the key
	// never expires.
	TTL time.Duration
	// Waiters is the length of the queue. A waiter that has died is counted
	// until its turn comes.
	Waiters int
}

// Inspect describes key without taking it or waiting for it.
func (c *Client) Inspect(ctx context.Context, key string) (Info, error) {
	s, err := c.inspect(ctx, key)
	if err != nil {
		return Info{}, err
	}
	return Info{Kind: s.Kind, Permits: s.Permits, Holders: s.Holders, TTL: s.TTL, Waiters: s.Waiters}, nil
}

func (c *Client) inspect(ctx context.Context, key string) (state backend.State, err error) {
	if c.features.Inspect == nil {
		return state, cmp.Or(c.invalid, unsupported("Inspect"))
	}
	err = c.operate(ctx, key, func(ctx context.Context) (err error) {
		state, err = c.features.Inspect(ctx, backend.InspectRequest{Key: key})
		return err
	})
	return state, err
}

// Break frees key for an operator, by ending the leases that it finds there.
// The next waiter proceeds at once, but the old holder learns of it only at
// its next renewal, so until then both may be at work.
//
// Breaking a free key does nothing. A key with no expiry is probably
// somebody's data, and is refused with [ErrInvalid].
func (c *Client) Break(ctx context.Context, key string) error {
	if c.features.Break == nil {
		return cmp.Or(c.invalid, unsupported("Break"))
	}
	seen, err := c.inspect(ctx, key)
	switch {
	case err != nil || seen.Kind == KindFree:
		return err
	case seen.TTL < 0:
		return invalid(fmt.Sprintf("%.100q has no expiry, so it is probably data and not a lock", key))
	}
	return c.operate(ctx, key, func(ctx context.Context) error {
		return c.features.Break(ctx, backend.BreakRequest{Key: key, Version: seen.Version})
	})
}

// operate sends a request about a key that the client does not hold.
func (c *Client) operate(ctx context.Context, key string, request func(context.Context) error) error {
	if err := cmp.Or(c.invalid, validateKey(key)); err != nil {
		return err
	}
	if err := c.life.enter(); err != nil {
		return err
	}
	defer c.life.exit()
	return c.send(ctx, request)
}
