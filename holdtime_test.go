package locker_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

func TestMinHoldKeepsTheKeyTaken(t *testing.T) {
	simulateEach(t, map[string]func(*world, *locker.Lock){
		"unlocked": func(w *world, lock *locker.Lock) { assert.Zero(w.t, timed(func() { w.unlock(lock) })) },
		"crashed":  func(w *world, _ *locker.Lock) { w.link.always(swallow) },
		"release resent": func(w *world, lock *locker.Lock) {
			w.link.next(opRelease, straggle(30*time.Second), cutReply)
			w.unlock(lock)
		},
	}, func(t *testing.T, w *world, leave func(*world, *locker.Lock)) {
		lock := w.hold("k", locker.WithMinHold(time.Minute))
		took := timed(func() {
			pass(5 * time.Second)
			leave(w, lock)
			w.must(w.rival.Lock(w.ctx, "k"))
		})
		assert.GreaterOrEqual(t, took, time.Minute)
		assert.Less(t, took, time.Minute+promptly)
	})
}

func TestMinHoldShorterThanTheTTLEndsOnTime(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k", locker.WithMinHold(1500*time.Millisecond))
		waiter := queue(w.ctx, w.rival, "k")
		w.unlock(lock)
		assert.InDelta(t, 1500*time.Millisecond, timed(func() { w.must(waiter.wait()) }), float64(10*time.Millisecond))
	})
}

func TestMinHoldThatHasPassedDelaysNothing(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		lock := w.hold("k", locker.WithMinHold(time.Minute))
		pass(time.Minute)
		w.unlock(lock)
		w.assertFree("k")
	})
}

func TestHoldTimesCountFromTheGrant(t *testing.T) {
	simulateEach(t, map[string][]string{"one key": {"k"}, "a key that is won early": {"a", "k"}}, func(t *testing.T, w *world, keys []string) {
		holder := w.occupy("k")
		waiter := start(func() (*locker.Lock, error) {
			return w.locks.LockAll(w.ctx, keys, locker.WithMinHold(time.Minute), locker.WithMaxHold(2*time.Minute))
		})
		pass(5 * time.Minute)
		w.unlock(holder)
		lock := w.must(waiter.wait())
		for _, key := range keys {
			assert.Equal(t, time.Minute, w.info(key).TTL, key)
		}
		assert.Equal(t, 2*time.Minute, lifetime(lock))
	})
}

func TestMaxHoldTellsTheHolderAndLeavesTheKeyToLapse(t *testing.T) {
	simulateEach(t, map[string]time.Duration{"within the first lease": time.Second, "after renewals": time.Minute + time.Second},
		func(t *testing.T, w *world, limit time.Duration) {
			lock := w.hold("k", locker.WithMaxHold(limit))
			assert.Equal(t, limit, lifetime(lock))
			assertMatches(t, cause(lock), locker.ErrLost)
			require.ErrorContains(t, cause(lock), "maximum hold")
			w.assertTaken("k")

			sent := w.link.sent()
			pass(defaultTTL)
			w.assertFree("k")
			assert.Equal(t, sent, w.link.sent())
		})
}

func TestMaxHoldIsNotMovedByExtend(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k", locker.WithMaxHold(time.Minute))
		require.NoError(t, lock.Extend(w.ctx, time.Hour))
		assert.Equal(t, time.Minute, lifetime(lock))
		assertMatches(t, lock.Extend(w.ctx, time.Hour), locker.ErrLost)
		assertMatches(t, lock.Unlock(), locker.ErrLost)
		w.assertFree("k")
	})
}
