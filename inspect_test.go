package locker_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

func TestInspectDescribesAKey(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		first := w.hold("k", locker.WithPermits(2), locker.WithMetadata("first"), locker.WithTTL(time.Hour))
		second := w.hold("k", locker.WithPermits(2), locker.WithMetadata("second"))
		queue(w.ctx, w.locks, "k")
		pass(time.Second)
		assert.Equal(t, locker.Info{
			Kind: locker.KindPermits, Permits: 2, TTL: time.Hour - time.Second, Waiters: 1,
			Holders: []locker.Holder{
				{Fence: first.Fence(), Metadata: "first", TTL: time.Hour - time.Second},
				{Fence: second.Fence(), Metadata: "second", TTL: defaultTTL - time.Second},
			},
		}, w.info("k"))
	})
}

func TestBreakEndsEveryLeaseAndServesTheNextWaiter(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		first, second := w.hold("k", locker.Shared()), w.hold("k", locker.Shared(), locker.WithMinHold(time.Hour))
		waiter := queue(w.ctx, w.locks, "k")
		require.NoError(t, w.rival.Break(w.ctx, "k"))

		require.True(t, waiter.returned())
		assertMatches(t, first.Unlock(), locker.ErrLost)
		assertMatches(t, second.Unlock(), locker.ErrLost)
		w.assertFences(w.must(waiter.wait()), "k")
	})
}

func TestBreakSparesAHolderThatItDidNotSee(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		seen := w.occupy("k")
		w.link.next(opInspect, delayReply(time.Second))
		breaking := start(func() (bool, error) { return true, w.locks.Break(w.ctx, "k") })
		w.unlock(seen)
		unseen := w.occupy("k")
		require.NoError(t, errOf(breaking.wait()))
		w.unlock(unseen)
	})
}

func TestBreakOfAFreeKeyDoesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		require.NoError(t, w.locks.Break(w.ctx, "k"))
		assert.Empty(t, w.link.sent(opBreak))
	})
}

// dataStore has somebody's data under every key.
type dataStore struct {
	backend.Backend
	ttl time.Duration
}

func (d dataStore) Features() backend.Features {
	f := d.Backend.Features()
	f.Inspect = func(context.Context, backend.InspectRequest) (backend.State, error) {
		return backend.State{Kind: backend.KindForeign, TTL: d.ttl}, nil
	}
	return f
}

func TestBreakRefusesEveryForeignKey(t *testing.T) {
	simulateEach(t, map[string]time.Duration{"no expiry": -1, "an expiry": time.Minute}, func(t *testing.T, w *world, ttl time.Duration) {
		assertInvalid(t, w.client(dataStore{w.link, ttl}).Break(w.ctx, "k"), "lockctl break --force")
		assert.Empty(t, w.link.sent())
	})
}
