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

// sleepy leaves a call to its wake-ups, since no retry comes within a test.
var sleepy = locker.WithRetry(locker.ConstantBackoff(time.Hour))

func TestFairWaiterHearsOfAGrantToALateCopyOfItsRequest(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.occupy("k", longTTL)
		w.link.next(opAcquire, straggle(1500*time.Millisecond))
		waiter := queue(w.ctx, w.locks, "k")
		pass(1400 * time.Millisecond)
		w.store.Lose("k")
		pass(time.Second)
		assert.Equal(t, []bool{true}, served(waiter))
	}, sleepy)
}

func TestFairWaiterQueuesAgainAfterMinutesWithoutAHeartbeat(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k", longTTL)
		w.occupy("other", longTTL)
		waiter := queue(w.ctx, w.locks, "k")
		w.link.always(failWith(errCut), opQueueHeartbeat)
		for range 3 {
			queue(w.within(time.Second), w.locks, "other") // so the store remembers the address
			pass(time.Minute)
		}
		w.link.mend()
		pass(time.Second)
		w.unlock(holder)
		assert.Equal(t, []bool{true}, served(waiter))
	}, sleepy)
}

func TestFairWaiterFollowsTheLapseOfALeaseThatResumeHasShortened(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		ticket, err := w.occupy("k", longTTL).Detach(w.ctx, time.Hour)
		require.NoError(t, err)
		waiter := queue(w.ctx, w.locks, "k")
		w.must(w.rival.Resume(w.ctx, ticket, locker.WithTTL(500*time.Millisecond), locker.WithoutRenewal()))
		assert.Less(t, timed(func() { w.must(waiter.wait()) }), 600*time.Millisecond)
	}, sleepy)
}

func TestLockAnyJoinsEveryQueueOfADistantStore(t *testing.T) {
	for _, trip := range []time.Duration{60 * time.Millisecond, 80 * time.Millisecond, 300 * time.Millisecond} {
		simulate(t, func(t *testing.T, w *world) {
			keys := numberedKeys(3)
			for _, key := range keys {
				w.occupy(key)
			}
			w.link.always(delayReply(trip))
			queueAny(w.ctx, w.locks, keys)
			pass(time.Minute)
			for _, key := range keys {
				assert.Equal(t, 1, w.info(key).Waiters, "key %s, at round trips of %v", key, trip)
			}
		}, sleepy)
	}
}

func TestWaiterAsksAgainIfItsClientUnlocksBeforeTheAnswerComes(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		locks := w.client(splitVotes{minimal{w.link}}, sleepy)
		holder := w.must(locks.Lock(w.ctx, "k"))
		w.link.next(opAcquire, delayReply(10*time.Millisecond))
		waiter := queue(w.ctx, locks, "k")
		w.unlock(holder)
		assert.Equal(t, 10*time.Millisecond, timed(func() { w.must(waiter.wait()) }))
	})
}

func TestHonestErrorsForEveryCallOfAGroupWhoseStoreDoesNotAnswer(t *testing.T) {
	simulateEach(t, storeKinds, func(t *testing.T, w *world, kind func(backend.Backend) backend.Backend) {
		w.link.always(swallow)
		locks, keys := w.client(kind(w.link)), numberedKeys(2)
		queueAny(w.ctx, locks, keys)
		_, err := locks.LockAny(w.within(time.Second), keys)
		assertMatches(t, err, locker.ErrUnavailable, context.DeadlineExceeded)
	})
}

// withoutTombstones is a store with a queue that cannot turn a late request away.
type withoutTombstones struct{ backend.Backend }

func (b withoutTombstones) Features() backend.Features {
	f := b.Backend.Features()
	f.Tombstones, f.QueueHeartbeat = false, nil
	return f
}

func (b withoutTombstones) Release(ctx context.Context, req backend.ReleaseRequest) error {
	req.Tombstone = false
	return b.Backend.Release(ctx, req)
}

func TestNoOrphansFromASlowRequestOnAStoreWithoutTombstones(t *testing.T) {
	slow := func(_ context.Context, run func() error) error {
		time.Sleep(200 * time.Millisecond)
		return run()
	}
	t.Run("a keep-alive", func(t *testing.T) {
		simulate(t, func(_ *testing.T, w *world) {
			holder := w.occupy("k")
			waiter := queue(w.ctx, w.client(withoutTombstones{w.link}), "k")
			w.link.next(opAcquire, slow)
			pass(time.Second)
			w.unlock(holder)
			w.unlock(w.must(waiter.wait()))
			pass(time.Second)
			w.assertFree("k")
		})
	})
	t.Run("a sweep", func(t *testing.T) {
		simulate(t, func(_ *testing.T, w *world) {
			w.occupy("other")
			w.link.next(opAcquire, slow)
			w.unlock(w.must(w.client(withoutTombstones{w.link}).LockAny(w.ctx, []string{"k", "other"})))
			pass(time.Second)
			w.assertFree("k")
		})
	})
}

// oneAtATime is middleware that admits one attempt at a time, and takes 20 ms over each.
func oneAtATime(next locker.Locker) locker.Locker {
	gate := make(chan struct{}, 1)
	return locker.Func(func(ctx context.Context, req locker.Request) (*locker.Lock, error) {
		select {
		case gate <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		defer func() { <-gate }()
		time.Sleep(20 * time.Millisecond)
		return next.Acquire(ctx, req)
	})
}

func TestCallsOfAGroupDoNotDeadlockInMiddlewareThatLimitsAttempts(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		retry := locker.Retry(locker.ConstantBackoff(100 * time.Millisecond))
		locks := w.client(minimal{w.link}, locker.WithoutRetry(), locker.WithMiddleware(retry, oneAtATime))
		keys, a, b := []string{"a", "b"}, w.occupy("a"), w.occupy("b")
		first := queueAny(w.ctx, locks, keys)
		pass(110 * time.Millisecond) // the second call gets in just before the first one's retry
		second := queueAny(w.ctx, locks, keys)
		pass(time.Second)
		w.unlock(a, b)
		pass(operationTimeout)
		assert.Equal(t, []bool{true, true}, served(first, second))
	})
}
