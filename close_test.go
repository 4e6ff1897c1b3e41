package locker_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// close closes the client under test, and returns how long that took.
func (w *world) close() time.Duration {
	w.t.Helper()
	return timed(func() { require.NoError(w.t, w.locks.Close()) })
}

func TestCleanCloseEndsWaiters(t *testing.T) {
	simulateEach(t, storeKinds, func(t *testing.T, w *world, kind func(backend.Backend) backend.Backend) {
		w.locks = w.client(kind(w.link), locker.WithRetry(locker.ConstantBackoff(time.Hour)))
		holder := w.occupy("k")
		waiter := start(func() (*locker.Lock, error) { return w.locks.LockAll(w.ctx, []string{"a", "k"}) })

		assert.Zero(t, w.close())
		require.True(t, waiter.returned())
		assertMatches(t, errOf(waiter.wait()), locker.ErrClosed)
		assert.Zero(t, w.link.listeners.Load())
		w.unlock(holder)
		w.assertFree("a", "k")
	})
}

func TestCleanCloseEndsAWaiterWhoseRequestIsInFlight(t *testing.T) {
	simulateEach(t, map[string]fault{"granted": delayReply(time.Second), "unanswered": swallowReply}, func(t *testing.T, w *world, f fault) {
		w.link.next(opAcquire, f)
		waiter := queue(w.ctx, w.locks, "k")
		pass(promptly)
		assert.Less(t, w.close(), operationTimeout)
		assertMatches(t, errOf(waiter.wait()), locker.ErrClosed)
		w.assertFree("k")
	})
}

func TestCleanCloseEndsASiblingsWait(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		outer := w.hold("k")
		inner := w.reenter(outer, "k")
		sibling := queue(outliving(outer), w.locks, "k")
		w.close()
		assertMatches(t, errOf(sibling.wait()), locker.ErrClosed)
		assertMatches(t, cause(inner), locker.ErrClosed)
	})
}

func TestCleanCloseWaitsForHoldersToUnlock(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		job := start(func() (bool, error) {
			return true, w.locks.Do(w.ctx, "k", func(ctx context.Context) error {
				<-ctx.Done()
				time.Sleep(time.Second)
				return context.Cause(ctx)
			})
		})
		assert.Equal(t, time.Second, w.close())
		assertMatches(t, errOf(job.wait()), locker.ErrClosed)
		w.assertFree("k")
	})
}

func TestCleanCloseLeavesWhatIsStillHeldToLapse(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		assert.Equal(t, operationTimeout, w.close())
		assertMatches(t, cause(lock), locker.ErrClosed)
		w.assertTaken("k")

		pass(defaultTTL)
		w.assertFree("k")
		require.ErrorIs(t, lock.Unlock(), locker.ErrLost)
		pass(time.Minute)
		assert.Len(t, w.link.sent(), 1)
	})
}

func TestCleanCloseWaitsForCleanUp(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		w.link.always(failWith(errCut))
		require.Error(t, lock.Unlock())
		time.AfterFunc(time.Second, w.link.mend)
		assert.Less(t, w.close(), operationTimeout)
		w.assertFree("k")
	})
}

func TestCleanCloseGivesUpOnASilentStore(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.hold("renewing")
		lock := w.hold("k")
		w.link.always(swallow)
		require.Error(t, lock.Unlock())
		pass(defaultTTL / 3)

		assert.LessOrEqual(t, w.close(), operationTimeout)
		pass(0)
		sent := w.link.sent()
		pass(time.Hour)
		assert.Equal(t, sent, w.link.sent())
	})
}

func TestCleanCloseRefusesLaterCalls(t *testing.T) {
	simulateEach(t, calls, func(t *testing.T, w *world, prepare preparer) {
		call := prepare(w)
		w.close()
		assert.Zero(t, w.close())
		sent := w.link.sent()
		require.ErrorIs(t, call(w.ctx), locker.ErrClosed)
		assert.Equal(t, sent, w.link.sent())
	})
}

func TestCleanCloseLeavesOtherClientsWorking(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		other := w.client(w.link)
		holder := w.must(other.Lock(w.ctx, "k"))
		queue(w.ctx, w.locks, "k")
		waiter := queue(w.ctx, other, "k")
		w.close()
		pass(time.Minute)
		w.unlock(holder)
		require.True(t, waiter.returned())
		w.unlock(w.must(waiter.wait()))
	})
}

func TestCleanCloseRacesWithCalls(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		untilClosed := func(ctx context.Context) error {
			<-ctx.Done()
			return context.Cause(ctx)
		}
		for range 300 {
			locks := locker.New(w.store)
			var wg sync.WaitGroup
			for i := range 6 {
				wg.Go(func() {
					err := locks.Do(w.ctx, strconv.Itoa(i%2), untilClosed)
					assert.True(t, errors.Is(err, locker.ErrClosed) && !errors.Is(err, locker.ErrLost), "%v", err)
				})
			}
			wg.Go(func() { assert.NoError(t, locks.Close()) })
			require.Zero(t, timed(wg.Wait))
			w.assertFree("0", "1")
		}
	})
}

func TestCleanCloseCutsAnAcquireShortAndCleansUpAfterIt(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.next(opAcquire, swallowReply)
		waiter := queue(w.ctx, w.locks, "k", locker.WithTTL(time.Hour))
		assert.Zero(t, timed(func() { require.NoError(t, w.locks.Close()) }))
		assertMatches(t, errOf(waiter.wait()), locker.ErrClosed)
		w.assertFree("k")
	})
}
