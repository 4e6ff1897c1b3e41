package locker_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

func (w *world) shutDown(ctx context.Context) *pending[bool] {
	return start(func() (bool, error) { return true, w.locks.Shutdown(ctx) })
}

func TestShutdownLetsAJobFinishAndKeepItsRecord(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		job := w.startOnce(w.locks, func(ctx context.Context) error {
			assertMatches(t, errOf(w.locks.Lock(ctx, "another")), locker.ErrClosed)
			require.NoError(t, locker.FromContext(ctx).Extend(ctx, time.Minute))
			return w.locks.Do(ctx, "k", func(ctx context.Context) error { return ctx.Err() })
		})
		assert.Equal(t, time.Minute, timed(func() { require.NoError(t, w.locks.Shutdown(w.ctx)) }))
		require.NoError(t, errOf(job.wait()))
		assert.False(t, w.once(w.rival))
		assert.Zero(t, w.link.listeners.Load())
	})
}

func TestShutdownEndsWaitsAndRefusesCallsAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		held := w.hold("held")
		w.occupy("k")
		waiter := queue(w.ctx, w.locks, "k")
		shutdown := w.shutDown(w.ctx)

		require.True(t, waiter.returned())
		assertMatches(t, errOf(waiter.wait()), locker.ErrClosed)
		assert.Zero(t, w.info("k").Waiters)
		assertMatches(t, errOf(w.locks.TryLock(w.ctx, "free")), locker.ErrClosed)
		assertMatches(t, errOf(w.locks.Inspect(w.ctx, "k")), locker.ErrClosed)
		assert.False(t, shutdown.returned())

		w.detach(held)
		require.True(t, shutdown.returned())
		require.NoError(t, shutdown.err)
	})
}

func TestShutdownClosesWhenItsContextEnds(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		took := timed(func() { assertMatches(t, w.locks.Shutdown(w.within(time.Minute)), context.DeadlineExceeded) })
		assert.InDelta(t, time.Minute, took, float64(promptly))
		assertMatches(t, cause(lock), locker.ErrClosed)
		w.unlock(lock)
		assert.Zero(t, w.close())
		w.assertFree("k")
	})
}

func TestShutdownOfAnIdleClientSucceedsWhateverItsContext(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		require.NoError(t, w.locks.Shutdown(w.within(0)))
		require.NoError(t, w.locks.Shutdown(w.ctx))
	})
}

func TestShutdownIsCutShortByClose(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		shutdown := w.shutDown(w.ctx)
		w.close()
		assertMatches(t, cause(lock), locker.ErrClosed)
		assert.True(t, shutdown.returned())
	})
}

func TestCleanCloseIsNamedWhenItInterruptsDo(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		job := start(func() (bool, error) {
			return true, w.locks.Do(w.ctx, "k", func(ctx context.Context) error {
				<-ctx.Done()
				return ctx.Err()
			})
		})
		w.close()
		assertMatches(t, errOf(job.wait()), context.Canceled, locker.ErrClosed)
	})
}

// outages are the ways in which a store can be out of reach.
var outages = map[string]fault{"refused": failWith(errNoRoute), "cut": failWith(errCut), "silent": swallow}

// onceIntoOutage starts a call of Once whose work succeeds after a minute, just as
// an outage of the given length begins.
func (w *world) onceIntoOutage(outage fault, length time.Duration) {
	w.startOnce(w.locks, func(context.Context) error {
		w.link.always(outage)
		time.AfterFunc(length, w.link.mend)
		return nil
	})
	pass(time.Minute - time.Second)
}

func TestShutdownUsesItsTimeForARecordThatIsOwed(t *testing.T) {
	simulateEach(t, outages, func(t *testing.T, w *world, outage fault) {
		w.onceIntoOutage(outage, 5*time.Second)
		require.NoError(t, w.locks.Shutdown(w.within(25*time.Second)))
		assert.Positive(t, w.info("k").Remembered)
	})
}

func TestShutdownUsesItsTimeForReleasesThatAreOwed(t *testing.T) {
	simulateEach(t, map[string]func(*world){
		"an Unlock that failed": func(w *world) {
			lock := w.hold("k", locker.WithTTL(time.Hour))
			w.link.always(failWith(errCut))
			require.Error(w.t, lock.Unlock())
		},
		"a call whose grant is on its way": func(w *world) {
			w.link.next(opAcquire, swallowReply)
			queue(w.ctx, w.locks, "k", locker.WithTTL(time.Hour))
			w.link.always(failWith(errCut))
		},
	}, func(t *testing.T, w *world, owe func(*world)) {
		owe(w)
		time.AfterFunc(20*time.Second, w.link.mend)
		require.NoError(t, w.locks.Shutdown(w.within(25*time.Second)))
		w.assertFree("k")
	})
}

func TestShutdownReportsARecordThatWasNotWritten(t *testing.T) {
	type ending struct {
		outage, grace time.Duration
		want          error
	}
	simulateEach(t, map[string]ending{
		"the context ends":         {time.Minute, 5 * time.Second, context.DeadlineExceeded},
		"the store stays away":     {time.Minute, 25 * time.Second, locker.ErrUnavailable},
		"the lease lapses by then": {9900 * time.Millisecond, 25 * time.Second, locker.ErrLost},
	}, func(t *testing.T, w *world, e ending) {
		w.link.next(opAcquire, delayReply(time.Second)) // so that no renewal comes with the end of the work
		w.onceIntoOutage(failWith(errNoRoute), e.outage)
		took := timed(func() { assertMatches(t, w.locks.Shutdown(w.within(e.grace)), e.want) })
		assert.LessOrEqual(t, took, e.grace+promptly)
		assert.Zero(t, w.info("k").Remembered)
	})
}

func TestShutdownReportsAReleaseThatCloseCutShort(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		w.link.always(failWith(errCut))
		require.Error(t, lock.Unlock())
		shutdown := w.shutDown(w.ctx)
		w.close()
		assertMatches(t, errOf(shutdown.wait()), locker.ErrClosed)
	})
}

func TestShutdownIgnoresAReleaseThatWasGivenUpBeforeIt(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		w.link.always(failWith(errCut))
		require.Error(t, lock.Unlock())
		pass(time.Minute)
		require.NoError(t, w.locks.Shutdown(w.ctx))
	})
}

func TestShutdownDoesNotWaitForPlacesThatLapseOnceTheClientIsSilent(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.occupy("k")
		queue(w.within(time.Second), w.locks, "k")
		w.link.always(failWith(errNoRoute))
		pass(time.Minute)
		assert.Less(t, timed(func() { _ = w.locks.Shutdown(w.ctx) }), time.Second)
	})
}
