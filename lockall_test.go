package locker_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// queueAll starts a call of LockAll on the keys "a" and "b".
func (w *world) queueAll(opts ...locker.LockOption) *pending[*locker.Lock] {
	return start(func() (*locker.Lock, error) { return w.locks.LockAll(w.ctx, []string{"a", "b"}, opts...) })
}

// assertFences checks that the store knows the lock as the holder of the keys.
func (w *world) assertFences(lock *locker.Lock, keys ...string) {
	w.t.Helper()
	for _, key := range keys {
		holders := w.info(key).Holders
		require.Len(w.t, holders, 1, key)
		fence, _ := lock.FenceOf(key)
		assert.Equal(w.t, holders[0].Fence, fence, key)
	}
}

func TestLockAllTakesKeysInAnyOrderWithDuplicates(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		keys := []string{"c", "a", "b", "a"}
		lock := w.must(w.locks.LockAll(w.ctx, keys))
		assert.Equal(t, []string{"c", "a", "b", "a"}, keys, "the slice is the caller's")
		clear(keys)

		pass(time.Minute)
		w.assertFences(lock, "a", "b", "c")
		assert.Equal(t, w.info("c").Holders[0].Fence, lock.Fence())
		require.NoError(t, lock.Extend(w.ctx, time.Hour))
		assert.Equal(t, 2*time.Hour, w.info("a").TTL+w.info("c").TTL)
		w.unlock(lock)
		w.assertFree("a", "b", "c")
	})
}

func TestLockAllTakesAllOrNone(t *testing.T) {
	simulateEach(t, map[string][]locker.LockOption{
		"one attempt":  options(locker.WithWait(0)),
		"after a wait": options(locker.WithWait(time.Minute)),
		"minimum hold": options(locker.WithWait(time.Second), locker.WithMinHold(time.Hour)),
	}, func(t *testing.T, w *world, opts []locker.LockOption) {
		w.occupy("b")
		var busy *locker.BusyError
		require.ErrorAs(t, errOf(w.locks.LockAll(w.ctx, []string{"a", "b", "c"}, opts...)), &busy)
		assert.Equal(t, "b", busy.Key)
		w.assertFree("a", "c")
	})
}

func TestLockAllNeverDeadlocks(t *testing.T) {
	simulateEach(t, storeKinds, func(t *testing.T, w *world, kind func(backend.Backend) backend.Backend) {
		names := numberedKeys(5)
		var inside [5]atomic.Int64
		var wg sync.WaitGroup
		for seed := range uint64(10) {
			locks, random, ctx := w.client(kind(w.store)), rand.New(rand.NewPCG(seed, 0)), w.within(time.Hour)
			wg.Go(func() {
				for range 20 {
					picks := random.Perm(len(names))[:3]
					lock, err := locks.LockAll(ctx, []string{names[picks[0]], names[picks[1]], names[picks[2]]})
					if err != nil {
						t.Error(err)
						return
					}
					for _, i := range picks {
						assert.EqualValues(t, 1, inside[i].Add(1))
					}
					time.Sleep(time.Millisecond)
					for _, i := range picks {
						inside[i].Add(-1)
					}
					assert.NoError(t, lock.Unlock())
				}
			})
		}
		wg.Wait()
		w.assertFree(names...)
	})
}

func TestLockAllIsLostWithAnyOfItsKeys(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.must(w.queueAll().wait())
		w.store.Lose("b")
		assert.LessOrEqual(t, lifetime(lock), defaultTTL/3)
		require.ErrorContains(t, cause(lock), `"b"`)
		w.assertTaken("a")
		assertMatches(t, lock.Unlock(), locker.ErrLost)
		w.assertFree("a")
	})
}

func TestLockAllTakesAgainAKeyThatWasLostDuringTheWait(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("b")
		waiter := w.queueAll()
		w.store.Lose("a")
		thief := w.occupy("a")
		pass(defaultTTL)
		w.unlock(holder)
		pass(defaultTTL)
		require.False(t, waiter.returned())
		w.assertFree("b") // holding it now would be out of order

		w.unlock(thief)
		w.assertFences(w.must(waiter.wait()), "a", "b")
	})
}

func TestLockAllGivesEachKeyAWholeFixedLease(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("b")
		waiter := w.queueAll(locker.WithoutRenewal())
		pass(time.Minute + 2*time.Second)
		w.unlock(holder)
		assert.Equal(t, defaultTTL*9/10, lifetime(w.must(waiter.wait())))
		pass(defaultTTL / 10)
		w.assertFree("a", "b")
	})
}

func TestLockAllReentersWithAllOfItsKeysOrNone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		ab := w.must(w.queueAll().wait())
		assertInvalid(t, errOf(w.locks.LockAll(ab.Context(), []string{"b", "c"})), "1 of the 2 keys")

		c := w.reenter(ab, "c")
		bc := w.must(w.locks.LockAll(c.Context(), []string{"c", "b"}))
		assert.Equal(t, c.Fence(), bc.Fence())
		assertMatches(t, errOf(w.locks.LockAll(ab.Context(), []string{"a", "b"}, locker.WithWait(0))), locker.ErrBusy)

		w.unlock(ab, c)
		w.assertFree("a")
		w.assertFences(bc, "b", "c")
		w.unlock(bc)
		w.assertFree("b", "c")
	})
}

func TestLockAllHandsOverNoFixedLeaseThatItCouldNotMakeWhole(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.always(failWith(errCut), opExtend)
		assertMatches(t, errOf(w.queueAll(locker.WithoutRenewal(), locker.WithWait(0)).wait()), locker.ErrUnavailable)
		w.assertFree("a", "b")
	})
}
