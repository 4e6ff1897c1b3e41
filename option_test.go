package locker_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

func TestDefaultsApplyToEveryCallAndEachCanBeOverridden(t *testing.T) {
	var seen locker.Request
	spy := before(func(req *locker.Request) { seen = *req })
	exported := func() locker.Request {
		return locker.Request{
			TTL: seen.TTL, Wait: seen.Wait, NoWait: seen.NoWait, NoRenewal: seen.NoRenewal,
			MinHold: seen.MinHold, MaxHold: seen.MaxHold, Metadata: seen.Metadata, Shared: seen.Shared, Permits: seen.Permits,
		}
	}
	simulate(t, func(t *testing.T, w *world) {
		w.must(w.client(w.store, locker.WithMiddleware(spy)).Lock(w.ctx, "plain"))
		assert.Equal(t, locker.Request{TTL: defaultTTL}, exported())

		w.must(w.locks.Lock(w.ctx, "overridden",
			locker.WithTTL(time.Second), locker.WithWait(time.Second), locker.WithRenewal(),
			locker.WithMinHold(0), locker.WithMaxHold(0), locker.WithMetadata(""), locker.Exclusive()))
		assert.Equal(t, locker.Request{TTL: time.Second, Wait: time.Second}, exported())

		defaults := locker.Request{
			TTL: time.Minute, NoWait: true, NoRenewal: true, MinHold: time.Second, MaxHold: time.Hour, Metadata: "host", Shared: true,
		}
		w.must(w.locks.Lock(w.ctx, "by Lock"))
		assert.Equal(t, defaults, exported())
		w.must(w.locks.Acquire(w.ctx, locker.Request{Keys: []string{"by Acquire"}}))
		assert.Equal(t, defaults, exported())

		w.must(w.locks.Acquire(w.ctx, locker.Request{Keys: []string{"in part"}, TTL: time.Hour, Wait: time.Second, Permits: 2}))
		assert.Equal(t, locker.Request{
			TTL: time.Hour, Wait: time.Second, NoRenewal: true, MinHold: time.Second, MaxHold: time.Hour, Metadata: "host", Permits: 2,
		}, exported())
	},
		locker.WithMiddleware(spy),
		locker.WithDefaults(locker.WithTTL(time.Minute), locker.WithWait(0), locker.WithoutRenewal()),
		locker.WithDefaults(locker.WithMinHold(time.Second), locker.WithMaxHold(time.Hour), locker.WithMetadata("host"), locker.Shared()),
	)
}

func TestOneAttemptTakesNoPlaceInTheQueue(t *testing.T) {
	simulateEach(t, map[string]func(*world) error{
		"TryLock":               func(w *world) error { return errOf(w.locks.TryLock(w.ctx, "k")) },
		"TryLock with WithWait": func(w *world) error { return errOf(w.locks.TryLock(w.ctx, "k", locker.WithWait(time.Hour))) },
		"WithWait(0)":           func(w *world) error { return w.locks.Do(w.ctx, "k", nothing, locker.WithWait(0)) },
		"WithoutRetry":          func(w *world) error { return w.client(w.link, locker.WithoutRetry()).Do(w.ctx, "k", nothing) },
	}, func(t *testing.T, w *world, call func(*world) error) {
		w.occupy("k")
		assert.Zero(t, timed(func() { assertMatches(t, call(w), locker.ErrBusy) }))
		assert.Len(t, w.link.sent(), 1)
		assert.Zero(t, w.info("k").Waiters)
	})
}

func TestMinimalBackendGetsTheRestFromTheCore(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		locks := w.client(minimal{w.link})
		w.occupy("b", locker.WithoutRenewal())
		lock := w.must(locks.LockAll(w.ctx, []string{"a", "b"}, locker.WithMaxHold(time.Hour)))
		assert.EqualValues(t, -1, lock.Fence())
		require.NoError(t, locks.Do(lock.Context(), "a", nothing))

		pass(time.Minute)
		require.NoError(t, cause(lock))
		w.store.Lose("a")
		assert.LessOrEqual(t, lifetime(lock), defaultTTL/3)
	})
}

func TestMinimalBackendIsNotAskedForWhatItLacks(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		locks := w.client(minimal{w.link})
		held := w.must(locks.Lock(w.ctx, "held"))
		for feature, err := range map[string]error{
			"shared":   locks.Do(w.ctx, "k", nothing, locker.Shared()),
			"permits":  locks.Do(w.ctx, "k", nothing, locker.WithPermits(2)),
			"minimum":  locks.Do(w.ctx, "k", nothing, locker.WithMinHold(time.Second)),
			"metadata": locks.Do(w.ctx, "k", nothing, locker.WithMetadata("host")),
			"Once":     errOf(locks.Once(w.ctx, "k", time.Hour, nothing)),
			"Detach":   errOf(held.Detach(w.ctx, time.Hour)),
			"Resume":   errOf(locks.Resume(w.ctx, w.detach(w.occupy("k")))),
			"Inspect":  errOf(locks.Inspect(w.ctx, "k")),
			"Break":    locks.Break(w.ctx, "k"),
		} {
			assertMatches(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, feature)
		}
		assert.Len(t, w.link.sent(), 1)
		w.unlock(held)
	})
}

func TestNilOptionValuesAreIgnored(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.occupy("k", locker.WithoutRenewal())
		require.NoError(t, w.locks.Do(context.Background(), "k", nothing))
	}, locker.WithHook(nil), locker.WithLogger(nil), locker.WithRetry(nil), locker.WithMiddleware(nil))
}

func TestNilBackendIsInvalid(t *testing.T) {
	locks := locker.New(nil)
	defer locks.Close()
	assertMatches(t, errOf(locks.Lock(t.Context(), "k")), locker.ErrInvalid)
	assertMatches(t, errOf(locks.Inspect(t.Context(), "k")), locker.ErrInvalid)
	assertMatches(t, locks.Break(t.Context(), "k"), locker.ErrInvalid)
}

func TestNilOptionIsInvalid(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		assertInvalid(t, errOf(w.locks.Lock(w.ctx, "k", nil)), "option is nil")
		assertInvalid(t, errOf(w.client(w.link, nil).Lock(w.ctx, "k")), "option is nil")
		assertInvalid(t, errOf(w.client(w.link, locker.WithDefaults(nil)).Lock(w.ctx, "k")), "option is nil")
		assertInvalid(t, errOf(w.client(w.link, locker.WithLocalHandOff(-1)).Lock(w.ctx, "k")), "turn of")
		assert.Empty(t, w.link.sent())
	})
}
