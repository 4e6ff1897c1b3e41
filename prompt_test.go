package locker_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

// preparer makes what a call needs, and returns the call.
type preparer func(w *world) func(context.Context) error

// calls has every call that takes a context and reaches the store.
var calls = map[string]preparer{
	"Lock": func(w *world) func(context.Context) error {
		return func(ctx context.Context) error { return errOf(w.locks.Lock(ctx, "k")) }
	},
	"TryLock": func(w *world) func(context.Context) error {
		return func(ctx context.Context) error { return errOf(w.locks.TryLock(ctx, "k")) }
	},
	"LockAll": func(w *world) func(context.Context) error {
		return func(ctx context.Context) error { return errOf(w.locks.LockAll(ctx, []string{"k", "l"})) }
	},
	"Do": func(w *world) func(context.Context) error {
		return func(ctx context.Context) error { return w.locks.Do(ctx, "k", nothing) }
	},
	"Once": func(w *world) func(context.Context) error {
		return func(ctx context.Context) error { return errOf(w.locks.Once(ctx, "k", time.Hour, nothing)) }
	},
	"Inspect": func(w *world) func(context.Context) error {
		return func(ctx context.Context) error { return errOf(w.locks.Inspect(ctx, "k")) }
	},
	"Break": func(w *world) func(context.Context) error {
		return func(ctx context.Context) error { return w.locks.Break(ctx, "k") }
	},
	"Resume": func(w *world) func(context.Context) error {
		ticket := w.detach(w.occupy("k"))
		return func(ctx context.Context) error { return errOf(w.locks.Resume(ctx, ticket)) }
	},
	"Extend": func(w *world) func(context.Context) error {
		lock := w.hold("k")
		return func(ctx context.Context) error { return lock.Extend(ctx, time.Hour) }
	},
	"Detach": func(w *world) func(context.Context) error {
		lock := w.hold("k")
		return func(ctx context.Context) error { return errOf(lock.Detach(ctx, time.Hour)) }
	},
}

func TestPromptWhenTheStoreIsSilent(t *testing.T) {
	simulateEach(t, calls, func(t *testing.T, w *world, prepare preparer) {
		call := prepare(w)
		w.link.always(swallow)
		took := timed(func() { assertMatches(t, call(w.cancelledAfter(time.Second)), context.Canceled) })
		assert.LessOrEqual(t, took, time.Second+promptly)
	})
}

func TestPromptEndedContextSendsNothing(t *testing.T) {
	simulateEach(t, calls, func(t *testing.T, w *world, prepare preparer) {
		call := prepare(w)
		sent := w.link.sent()
		assertMatches(t, call(w.within(0)), context.DeadlineExceeded)
		assert.Equal(t, sent, w.link.sent())
	})
}

func TestPromptInALongBackoffWithMuchToGiveBack(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.occupy("z")
		w.link.always(swallow, opRelease)
		took := timed(func() { require.Error(t, errOf(w.locks.LockAll(w.within(time.Second), []string{"a", "b", "c", "z"}))) })
		assert.LessOrEqual(t, took, time.Second+promptly)
	}, locker.WithRetry(locker.ConstantBackoff(time.Hour)))
}

func TestPromptUnlockTakesAtMostTheOperationTimeout(t *testing.T) {
	type timeout struct {
		option locker.Option
		limit  time.Duration
	}
	simulateEach(t, map[string]timeout{
		"default": {locker.WithDefaults(), operationTimeout},
		"set":     {locker.WithOperationTimeout(300 * time.Millisecond), 300 * time.Millisecond},
	}, func(t *testing.T, w *world, c timeout) {
		lock := w.must(w.client(w.link, c.option).LockAll(w.ctx, []string{"a", "b", "c"}, locker.WithTTL(time.Hour)))
		w.link.always(swallow)
		assert.Equal(t, c.limit, timed(func() { assertMatches(t, lock.Unlock(), locker.ErrUnavailable) }))
	})
}

func TestPromptUnlockOfALostLockDoesNotWaitForTheStore(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		w.link.always(swallow)
		lifetime(lock)
		assert.LessOrEqual(t, timed(func() { assertMatches(t, lock.Unlock(), locker.ErrLost) }), promptly)
	})
}

func TestPromptUnlockEndsTheContextBeforeItReleases(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		w.link.next(opRelease, func(_ context.Context, run func() error) error {
			assertMatches(t, cause(lock), context.Canceled)
			return run()
		})
		w.unlock(lock)
		assert.Len(t, w.link.sent(opRelease), 1)
	})
}

func TestPromptWhenAFailedReentryIsLeftWithTheLastHold(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a := w.hold("a")
		b := w.must(w.locks.Lock(a.Context(), "b"))
		w.reenter(b, "b")
		both := start(func() (*locker.Lock, error) {
			return w.locks.LockAll(b.Context(), []string{"a", "b"}, locker.WithWait(time.Second))
		})
		w.link.always(swallow, opRelease)
		w.unlock(a)

		took := timed(func() { assertMatches(t, errOf(both.wait()), locker.ErrBusy, context.DeadlineExceeded) })
		assert.LessOrEqual(t, took, time.Second+100*time.Millisecond)
		w.link.mend()
		pass(5 * time.Second)
		w.assertFree("a")
	})
}
