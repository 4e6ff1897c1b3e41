package locker_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

type contextKey struct{}

func TestWaitingIsNotHoldingTheWaitsLimitsDoNotBoundTheHold(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		ctx := context.WithValue(w.within(time.Second), contextKey{}, "value")
		lock := w.must(w.locks.Lock(ctx, "k", locker.WithWait(time.Second)))
		pass(time.Minute)

		require.NoError(t, cause(lock))
		assert.Equal(t, "value", lock.Context().Value(contextKey{}))
		_, limited := lock.Context().Deadline()
		assert.False(t, limited)
		w.unlock(lock)
	})
}

func TestWaitingIsNotHoldingTheTTLDoesNotBoundTheWait(t *testing.T) {
	simulateEach(t, storeKinds, func(t *testing.T, w *world, kind func(backend.Backend) backend.Backend) {
		holder := w.occupy("k")
		waiter := queue(w.ctx, w.client(kind(w.link)), "k", locker.WithTTL(time.Second), locker.WithWait(math.MaxInt64))
		pass(10 * time.Minute)
		require.False(t, waiter.returned())
		w.unlock(holder)
		w.unlock(w.must(waiter.wait()))
	})
}

func TestWaitingIsNotHoldingALongWaitLeavesTheWholeLease(t *testing.T) {
	ttls := map[string]time.Duration{"shorter than a claim": time.Second, "longer than a claim": time.Minute}
	simulateEach(t, ttls, func(t *testing.T, w *world, ttl time.Duration) {
		for key, renewal := range map[string]locker.LockOption{"renewed": locker.WithRenewal(), "fixed": locker.WithoutRenewal()} {
			holder := w.occupy(key)
			waiter := queue(w.ctx, w.locks, key, locker.WithTTL(ttl), renewal)
			pass(5*time.Minute + 900*time.Millisecond)
			w.unlock(holder)
			lock := w.must(waiter.wait())

			pass(promptly)
			assert.InDelta(t, ttl, w.info(key).TTL, float64(promptly), key)
			w.link.always(swallow, opExtend)
			assert.GreaterOrEqual(t, lifetime(lock), ttl*9/10-promptly, key)
			w.link.mend()
		}
	})
}

func TestWaitingIsNotHoldingEachLimitEndsTheWait(t *testing.T) {
	const limit = 2500 * time.Millisecond
	simulateEach(t, storeKinds, func(t *testing.T, w *world, kind func(backend.Backend) backend.Backend) {
		w.occupy("k")
		locks := w.client(kind(w.link))
		limited := w.client(kind(w.link), locker.WithRetry(locker.LimitAttempts(6, locker.ConstantBackoff(limit/5))))

		assert.Equal(t, limit, timed(func() {
			assertMatches(t, errOf(locks.Lock(w.within(limit), "k")), locker.ErrBusy, context.DeadlineExceeded)
		}))
		assert.Equal(t, limit, timed(func() {
			assertMatches(t, errOf(locks.Lock(w.cancelledAfter(limit), "k")), locker.ErrBusy, context.Canceled)
		}))
		assert.Equal(t, limit, timed(func() {
			assertMatches(t, errOf(locks.Lock(w.ctx, "k", locker.WithWait(limit))), locker.ErrBusy, context.DeadlineExceeded)
		}))
		assert.Equal(t, limit, timed(func() { assertMatches(t, errOf(limited.Lock(w.ctx, "k")), locker.ErrBusy) }))
		assert.Zero(t, w.info("k").Waiters)
	})
}

func TestWaitingIsNotHoldingWithWaitBoundsASingleAttempt(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.always(swallow, opAcquire)
		took := timed(func() {
			assert.ErrorIs(t, errOf(w.locks.Lock(w.ctx, "k", locker.WithWait(time.Second))), context.DeadlineExceeded)
		})
		assert.LessOrEqual(t, took, time.Second+promptly)
	}, locker.WithoutRetry())
}

func TestWaitingIsNotHoldingDoKeepsTheLockUntilItsFunctionReturns(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		err := w.locks.Do(w.cancelledAfter(time.Second), "k", func(ctx context.Context) error {
			assert.Equal(t, time.Second, timed(func() { <-ctx.Done() }))
			pass(time.Minute)
			w.assertTaken("k")
			return ctx.Err()
		})
		assertMatches(t, err, context.Canceled)
		w.assertFree("k")
	})
}

func TestWaitingIsNotHoldingWithWaitDoesNotBoundDosFunction(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		require.NoError(t, w.locks.Do(w.ctx, "k", func(ctx context.Context) error {
			pass(time.Minute)
			return ctx.Err()
		}, locker.WithWait(time.Second)))
	})
}

func TestWaitingIsNotHoldingDoUnlocksOnAPanic(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		assert.PanicsWithValue(t, "oops", func() {
			_ = w.locks.Do(w.ctx, "k", func(context.Context) error { panic("oops") })
		})
		w.assertFree("k")
	})
}
