package locker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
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

// Holder describes one holder of a key: its Fence, its Metadata, the TTL that is
// left of its lease, its Weight if that is more than one, whether it has
// Released a key that is kept for a minimum hold, and whether it has only Claimed the
// key as a waiter that has yet to show that it is alive.
type Holder = backend.Holder

// Info describes a key at one moment.
type Info struct {
	// Key is set by [Client.List] and [Client.Watch].
	Key  string
	Kind Kind
	// Permits is the limit on holders, for KindPermits. If their limits differ,
	// it is the least.
	Permits int
	// Holders are in order of their fences. A foreign key has none.
	Holders []Holder
	// TTL is the time until the last lease lapses. It is negative if the key
	// never expires.
	TTL time.Duration
	// Waiters is the length of the queue. A waiter that has died is counted
	// until its turn comes.
	Waiters int
	// Remembered is what is left of the key's record from [Client.Once], or 0 if
	// there is none.
	Remembered time.Duration
}

func newInfo(key string, s backend.State) Info {
	return Info{Key: key, Kind: s.Kind, Permits: s.Permits, Holders: s.Holders, TTL: s.TTL, Waiters: s.Waiters, Remembered: s.Remembered}
}

// Inspect describes key without taking it or waiting for it.
func (c *Client) Inspect(ctx context.Context, key string) (Info, error) {
	s, err := c.inspect(ctx, key, "Inspect", true)
	if err != nil {
		return Info{}, err
	}
	return newInfo("", s), nil
}

// inspect is the first step of call, if that is supported.
func (c *Client) inspect(ctx context.Context, key, call string, supported bool) (state backend.State, err error) {
	if !supported || c.features.Inspect == nil {
		return state, cmp.Or(c.invalid, unsupported(call))
	}
	if err := cmp.Or(c.invalid, validateKey(key)); err != nil {
		return state, err
	}
	err = c.operate(ctx, func(ctx context.Context) (err error) {
		state, err = c.features.Inspect(ctx, backend.InspectRequest{Key: key})
		return err
	})
	return state, err
}

// Break frees key for an operator, by ending the leases that it finds there.
// The next waiter proceeds at once. The old holder is told at once too, if it has
// held the key for a second and the backend can say so, and otherwise at its
// next renewal. Until it has stopped, both may be at work.
//
// Breaking a free key does nothing. A key that this library did not write is
// [ErrInvalid], because another library's lock cannot be told from data. To
// remove such a lock, run "lockctl break --force".
func (c *Client) Break(ctx context.Context, key string) error {
	seen, err := c.inspect(ctx, key, "Break", c.features.Break != nil)
	switch {
	case err != nil || seen.Kind == KindFree && seen.Waiters == 0:
		return err
	case seen.Kind == KindForeign:
		return invalid(fmt.Sprintf("%.100q was not written by this library, and may be data; "+
			"if it is another library's lock, remove it with lockctl break --force", key))
	}
	return c.operate(ctx, func(ctx context.Context) error {
		return c.features.Break(ctx, backend.BreakRequest{Key: key, Version: seen.Version})
	})
}

// List yields the keys that start with prefix and are held, each once and in no
// order. It leaves out other programs' keys. The prefix is literal, and may be
// empty. An error is the last element.
//
// List reads a page at a time, so it is no snapshot: it is sure to yield only
// the keys that are held throughout. On Redis its time grows with the database.
func (c *Client) List(ctx context.Context, prefix string) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		err := c.invalid
		if c.features.List == nil {
			err = cmp.Or(err, unsupported("List"))
		} else if prefix != "" {
			err = cmp.Or(err, validateKey(prefix))
		}
		seen := make(map[string]bool)
		for req := (backend.ListRequest{Prefix: prefix}); err == nil; {
			var page backend.ListResult
			if err = c.operate(ctx, func(ctx context.Context) (err error) {
				page, err = c.features.List(ctx, req)
				return err
			}); err != nil {
				break
			}
			for _, s := range page.States {
				if !seen[s.Key] && !yield(newInfo(s.Key, s), nil) {
					return
				}
				seen[s.Key] = true
			}
			if req.Cursor = page.Cursor; req.Cursor == "" {
				return
			}
		}
		yield(Info{}, err)
	}
}

const (
	// A watcher looks at its key at least this often, since a push may be lost,
	// and neither an old release nor a lease that lapses sends one.
	maxWatchPause = time.Second
	// It looks no more often than this, however hot the key.
	minWatchPause = 20 * time.Millisecond
	// It gives a waiter this long to confirm its claim, so that a hand-off is one change.
	claimPatience = 100 * time.Millisecond
)

// Watch yields the state of key, and then its state after each change of holders:
// usually within 100 ms, and otherwise within about a second. Changes that come
// faster than the loop reads them are merged, so it always sees the latest.
//
// Watch yields [ErrUnavailable] once for each outage, and if the loop goes on,
// the state when the store is back. Any other error is the last element, and so
// is the context's when that ends.
func (c *Client) Watch(ctx context.Context, key string) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		watching, stop := context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(c.life.Accepting, stop)()
		var changed chan struct{}
		var shown *backend.State // nil before the first, and after an error
		var failing bool
		var heldBack time.Time // since when a change has waited for a claim to be confirmed

		for {
			state, err := c.inspect(ctx, key, "Watch", c.features.Watch != nil)
			switch {
			case err != nil && (ctx.Err() != nil || !errors.Is(err, ErrUnavailable)):
				yield(Info{}, err)
				return
			case changed == nil:
				changed = c.hearChanges(watching, key)
			}

			next := time.Now().Add(maxWatchPause)
			for _, h := range state.Holders {
				if lapse := time.Now().Add(h.TTL); h.TTL >= 0 && lapse.Before(next) {
					next = lapse
				}
			}
			heldBack = cmp.Or(heldBack, time.Now())
			switch claimed := slices.ContainsFunc(state.Holders, func(h Holder) bool { return h.Claimed }); {
			case err != nil:
				if !failing && !yield(Info{}, err) {
					return
				}
				shown = nil
			case shown != nil && sameHolders(shown, &state):
				heldBack = time.Time{}
			case shown != nil && claimed && time.Since(heldBack) < claimPatience:
				next = heldBack.Add(claimPatience)
			default:
				info := newInfo(key, state)
				info.Holders, shown, heldBack = slices.Clone(state.Holders), &state, time.Time{}
				if !yield(info, nil) {
					return
				}
			}
			failing = err != nil
			awaitChange(watching, changed, next)
		}
	}
}

// awaitChange pauses a watcher until its key may have changed, or until next. It reports
// whether a notice came.
func awaitChange(ctx context.Context, changed <-chan struct{}, next time.Time) bool {
	pause, cancel := context.WithDeadline(ctx, next)
	defer cancel()
	return rpc.Sleep(ctx, minWatchPause) && rpc.Await(pause, changed)
}

// hearChanges returns a channel that is ready when key may have changed.
func (c *Client) hearChanges(ctx context.Context, key string) chan struct{} {
	changed := make(chan struct{}, 1)
	c.life.Go(func() {
		c.features.Watch(ctx, key, func() {
			select {
			case changed <- struct{}{}:
			default:
			}
		})
	})
	return changed
}

func sameHolders(a, b *backend.State) bool {
	return a.Kind == b.Kind && a.Permits == b.Permits && slices.EqualFunc(a.Holders, b.Holders, func(a, b Holder) bool {
		a.TTL, b.TTL = 0, 0
		return a == b
	})
}

// operate sends a request about keys that the client does not hold.
func (c *Client) operate(ctx context.Context, request func(context.Context) error) error {
	if !c.life.Enter(c.life.Accepting) {
		return ErrClosed
	}
	defer c.life.Tasks.Done()
	return c.sender.Send(ctx, request)
}
