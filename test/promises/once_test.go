package promises

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

// onceTogether starts callers of Once on all adapters. The function that it
// returns waits for them all, and says how many were granted key and ran fn.
func (s *scene) onceTogether(callers int, fn func(context.Context) error) (wait func() int) {
	var runs, grants atomic.Int64
	clients := s.fleet(3, noRetries, counting(locker.EventGrant, &grants))
	done := inBackground(func() error {
		return together(callers, func(i int) error {
			ran, err := clients[i%len(clients)].Once(s.t.Context(), key, longTTL, fn)
			if ran {
				runs.Add(1)
			}
			if errors.Is(err, errRebuild) {
				return nil
			}
			return err
		})
	})
	return func() int {
		s.t.Helper()
		require.NoError(s.t, receive(s.t, done))
		require.Equal(s.t, runs.Load(), grants.Load(), "callers that did not run took turns at the lock")
		return int(runs.Load())
	}
}

var errRebuild = errors.New("the rebuild failed")

func TestOnceRebuildsACacheFor150Callers(t *testing.T) {
	const callers = 150
	onOneAdapter(t, func(t *testing.T, s *scene) {
		rebuilt, finish := context.WithCancel(t.Context())
		var rebuilds atomic.Int64
		runs := s.onceTogether(callers, func(context.Context) error {
			rebuilds.Add(1)
			<-rebuilt.Done()
			return nil
		})
		s.awaitWaiters(callers - 1) // nobody returns before the rebuild does

		finish()
		until(t, "the rebuild is recorded", func() bool {
			info := s.inspect()
			if info.Kind == locker.KindFree {
				assert.Zero(t, info.Waiters, "the release dismisses all the waiters in one step")
			}
			return info.Kind == locker.KindFree
		})
		assert.Equal(t, 1, runs())
		assert.EqualValues(t, 1, rebuilds.Load())
	})
}

func TestOnceGoesToTheNextCallerAfterAFailure(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		var tries atomic.Int64
		runs := s.onceTogether(20, func(context.Context) error {
			if tries.Add(1) <= 2 {
				return errRebuild
			}
			return nil
		})
		assert.Equal(t, 3, runs())
	})
}

func TestOnceATickOnSchedulersWithSkewedClocks(t *testing.T) {
	slow(t)
	const ticks, period, job = 3, time.Second, 50 * time.Millisecond
	skews := []time.Duration{0, 5 * time.Millisecond, 1300 * time.Millisecond, 2500 * time.Millisecond}
	type way = func(context.Context, *locker.Client, string, func(context.Context) error) error
	ways := map[string]way{
		"Once": func(ctx context.Context, locks *locker.Client, tick string, fn func(context.Context) error) error {
			return errorOf(locks.Once(ctx, tick, longTTL, fn))
		},
		"WithMinHold": func(ctx context.Context, locks *locker.Client, tick string, fn func(context.Context) error) error {
			err := locks.Do(ctx, tick, fn, locker.WithWait(0), locker.WithTTL(shortTTL), locker.WithMinHold(longTTL))
			if errors.Is(err, locker.ErrBusy) {
				return nil
			}
			return err
		},
	}
	onEachCaseOnce(t, ways, func(t *testing.T, s *scene, fire way) {
		schedulers := s.fleet(len(skews))
		var runs [ticks]atomic.Int64
		require.NoError(t, together(ticks*len(schedulers), func(i int) error {
			scheduler, tick := i/ticks, i%ticks
			time.Sleep(skews[scheduler] + time.Duration(tick)*period)
			return fire(t.Context(), schedulers[scheduler], "report:"+strconv.Itoa(tick), func(context.Context) error {
				runs[tick].Add(1)
				time.Sleep(job)
				return nil
			})
		}))
		for tick := range runs {
			assert.EqualValues(t, 1, runs[tick].Load(), "tick %d", tick)
		}
	})
}
