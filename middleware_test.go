package locker_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

// before returns middleware that shows each request to fn, which may change it.
func before(fn func(*locker.Request)) locker.Middleware {
	return func(next locker.Locker) locker.Locker {
		return locker.Func(func(ctx context.Context, req locker.Request) (*locker.Lock, error) {
			fn(&req)
			return next.Acquire(ctx, req)
		})
	}
}

func TestMiddlewareRunsOutermostFirstAndOnceForEachCall(t *testing.T) {
	var trail []string
	note := func(name string) locker.Middleware {
		return before(func(*locker.Request) { trail = append(trail, name) })
	}
	simulate(t, func(t *testing.T, w *world) {
		w.occupy("k", locker.WithoutRenewal())
		lock := w.must(w.locks.Lock(w.ctx, "k")) // after many attempts
		assert.Equal(t, []string{"a", "b", "c"}, trail)
		w.reenter(lock, "k")
		assert.Len(t, trail, 6)
	}, locker.WithMiddleware(note("a"), note("b")), locker.WithMiddleware(note("c")))
}

func TestMiddlewareMayChangeTheRequest(t *testing.T) {
	tenant := before(func(req *locker.Request) { req.Keys, req.TTL = []string{"tenant:" + req.Keys[0]}, time.Minute })
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		w.assertFree("k")
		assert.Equal(t, time.Minute, w.info("tenant:k").TTL)
		w.unlock(w.reenter(lock, "k"))
		ticket, err := lock.Detach(w.ctx, time.Hour)
		require.NoError(t, err)
		w.unlock(w.must(w.locks.Resume(w.ctx, ticket)))
		assert.True(t, w.once(w.locks))
		assert.False(t, w.once(w.locks))
	}, locker.WithMiddleware(tenant))
}

func TestMiddlewareChangesAreChecked(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		assertInvalid(t, errOf(w.locks.Lock(w.ctx, "k")), "0 keys")
	}, locker.WithMiddleware(before(func(req *locker.Request) { req.Keys = nil })), locker.WithHook(new(journal).hook))
}

func TestMiddlewareThatReplacesTheRequestCannotMakeOnceRunTwice(t *testing.T) {
	replace := before(func(req *locker.Request) { *req = locker.Request{Keys: req.Keys, TTL: req.TTL} })
	simulate(t, func(t *testing.T, w *world) {
		ran, err := w.locks.Once(w.ctx, "k", time.Hour, nothing)
		assert.False(t, ran)
		assertInvalid(t, err, "middleware")
		w.assertFree("k")
	}, locker.WithMiddleware(replace))
}

func TestMiddlewareWithoutReentrancyAHolderWaitsForItself(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		assertMatches(t, errOf(w.locks.TryLock(lock.Context(), "k")), locker.ErrBusy)
	}, locker.WithoutReentrancy())
}

func TestMiddlewareInsideRetrySeesEachAttemptOfOneWaiter(t *testing.T) {
	var attempts atomic.Int64
	count := before(func(*locker.Request) { attempts.Add(1) })
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		first, second := queue(w.ctx, w.locks, "k"), queue(w.ctx, w.rival, "k")
		pass(time.Minute)
		assert.EqualValues(t, 7, attempts.Load())
		assert.Equal(t, 2, w.info("k").Waiters)

		w.unlock(holder)
		assert.False(t, second.returned())
		w.reenter(w.must(first.wait()), "k")
		assert.EqualValues(t, 8, attempts.Load())
	}, locker.WithoutRetry(), locker.WithoutReentrancy(),
		locker.WithMiddleware(locker.Reentrant(), locker.Retry(locker.ConstantBackoff(10*time.Second)), count))
}

func TestMiddlewareInsideRetryMayTurnAwayAWaiterThatHasWon(t *testing.T) {
	var shut atomic.Bool
	gate := func(next locker.Locker) locker.Locker {
		return locker.Func(func(ctx context.Context, req locker.Request) (*locker.Lock, error) {
			if shut.Load() {
				return nil, errWork
			}
			return next.Acquire(ctx, req)
		})
	}
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		waiter := queue(w.ctx, w.locks, "k")
		shut.Store(true)
		w.unlock(holder)
		require.ErrorIs(t, errOf(waiter.wait()), errWork)
		w.assertFree("k")
	}, locker.WithoutRetry(), locker.WithMiddleware(locker.Retry(nil), gate))
}

func TestMiddlewareInsideRetryMayAskForAnotherKeyEachTime(t *testing.T) {
	shards, attempts := []string{"a", "b", "c"}, 0
	rotate := before(func(req *locker.Request) {
		req.Keys = []string{shards[attempts%len(shards)]}
		attempts++
	})
	simulate(t, func(t *testing.T, w *world) {
		w.occupy("a")
		w.occupy("b")
		_, ok := w.must(w.locks.Lock(w.ctx, "any")).FenceOf("c")
		assert.True(t, ok)
		assert.Zero(t, w.info("a").Waiters+w.info("b").Waiters)
	}, locker.WithoutRetry(), locker.WithMiddleware(locker.Retry(nil), rotate))
}

func TestMiddlewareMayWrapAClient(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		wrapped := locker.Reentrant()(locker.Retry(nil)(w.locks))
		req := locker.Request{Keys: []string{"k"}}
		w.occupy("k", locker.WithoutRenewal())
		outer := w.must(wrapped.Acquire(w.ctx, req))
		w.unlock(w.must(wrapped.Acquire(outer.Context(), req)), outer)
		w.assertFree("k")
	}, locker.WithoutRetry(), locker.WithoutReentrancy())
}

func insideRetry(m locker.Middleware) []locker.Option {
	return []locker.Option{locker.WithoutRetry(), locker.WithMiddleware(locker.Retry(nil), m)}
}

func TestMiddlewareThatChangesEachAttemptStillGetsTheLock(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		waiter := queue(w.within(time.Minute), w.locks, "k")
		pass(time.Second)
		w.unlock(holder)
		lock, err := waiter.wait()
		require.NoError(t, err)
		w.unlock(lock)
	}, insideRetry(before(func(req *locker.Request) { req.Metadata = time.Now().String() }))...)
}

func TestMiddlewareThatTurnsAttemptsAwayHoldsNothingAndEndsAtClose(t *testing.T) {
	var open atomic.Bool
	breaker := func(next locker.Locker) locker.Locker {
		return locker.Func(func(ctx context.Context, req locker.Request) (*locker.Lock, error) {
			if open.Load() {
				return nil, locker.ErrUnavailable
			}
			return next.Acquire(ctx, req)
		})
	}
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		queued := queue(w.within(time.Hour), w.locks, "k")
		open.Store(true)
		neverSent := queue(w.within(time.Hour), w.locks, "k")
		w.unlock(holder)
		pass(time.Minute)
		w.assertFree("k")

		require.NoError(t, w.locks.Close())
		assertMatches(t, errOf(queued.wait()), locker.ErrClosed)
		assertMatches(t, errOf(neverSent.wait()), locker.ErrClosed)
	}, insideRetry(breaker)...)
}

func TestMiddlewareMayApplyAnOptionOverADefault(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		req := locker.Request{Keys: []string{"k"}}
		locker.Exclusive()(&req)
		w.must(w.locks.Acquire(w.ctx, req))
		assert.Equal(t, locker.KindExclusive, w.info("k").Kind)
	}, locker.WithDefaults(locker.Shared()))
}
