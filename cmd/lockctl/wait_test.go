package main

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

func TestWaitOutlastsAFailoverAndALockDelayButNotALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unlimited, limited := newWaiter(nil, quiet), newWaiter(new(duration(24*time.Hour)), quiet)
		attempt := func(after time.Duration, err error) {
			time.Sleep(after)
			for _, w := range []*waiter{unlimited, limited} {
				w.observe(t.Context(), locker.Event{Kind: locker.EventAttempt, Err: err})
			}
		}
		for range 3 {
			attempt(time.Hour, locker.ErrBusy)
			attempt(longOutage-time.Second, locker.ErrUnavailable)
		}
		for range 3 {
			attempt(longOutage, fmt.Errorf("%w: %w", locker.ErrUnavailable, &locker.DelayError{Left: time.Hour}))
		}
		attempt(longOutage-time.Second, locker.ErrUnavailable)
		require.NoError(t, unlimited.ctx.Err())

		attempt(time.Second, locker.ErrUnavailable)
		require.ErrorIs(t, context.Cause(unlimited.ctx), locker.ErrUnavailable)
		assert.NoError(t, limited.ctx.Err())
	})
}

func TestWaitCountsFromTheEndOfALockDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, calls := newWaiter(new(duration(time.Second)), quiet), 0
		w.firstBusy = func() {}
		assert.NoError(t, w.attempt(func(ctx context.Context, _ ...locker.LockOption) error {
			if calls++; calls > 1 {
				return nil
			}
			w.observe(ctx, locker.Event{Kind: locker.EventDelay, Err: &locker.DelayError{Left: time.Minute}})
			time.Sleep(time.Minute)
			return locker.ErrBusy // another machine was quicker
		}))
	})
}
