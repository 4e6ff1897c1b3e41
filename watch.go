package locker

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

const (
	// A watcher looks at its key at least this often, since a notice may be lost, and none is
	// sent for a lease that lapses, or by older versions of this library.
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
// Watch yields [ErrUnavailable] once for each outage, and if the loop goes on, it yields
// the state again when the store is back. Any other error is the last element. That
// includes the context's error, when ctx ends.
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
				shown, heldBack = &state, time.Time{}
				if !yield(newInfo(key, state), nil) {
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
