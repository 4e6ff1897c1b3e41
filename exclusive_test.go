package locker_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

func TestExclusiveAmongClientsAndGoroutines(t *testing.T) {
	simulateEach(t, storeKinds, func(t *testing.T, w *world, kind func(backend.Backend) backend.Backend) {
		var inside, turns atomic.Int64
		work := func(ctx context.Context) error {
			assert.EqualValues(t, 1, inside.Add(1))
			time.Sleep(time.Millisecond)
			inside.Add(-1)
			turns.Add(1)
			return ctx.Err()
		}
		var wg sync.WaitGroup
		for range 4 {
			locks := w.client(kind(w.store))
			for range 8 {
				wg.Go(func() {
					for range 10 {
						assert.NoError(t, locks.Do(w.ctx, "k", work))
					}
				})
			}
		}
		wg.Wait()
		assert.EqualValues(t, 4*8*10, turns.Load())
		w.assertFree("k")
	})
}

func TestExclusiveLapsedHolderLeavesItsSuccessorAlone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lapsed := w.hold("k", locker.WithoutRenewal())
		successor := w.must(w.rival.Lock(w.ctx, "k"))
		before := w.info("k")

		assertMatches(t, lapsed.Extend(w.ctx, time.Hour), locker.ErrLost)
		assertMatches(t, lapsed.Unlock(), locker.ErrLost)

		assert.Equal(t, before, w.info("k"))
		w.unlock(successor)
	})
}

func TestExclusiveLateRenewalRevivesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		w.link.always(straggle(defaultTTL), opExtend)
		pass(defaultTTL + defaultTTL/2)
		assertMatches(t, cause(lock), locker.ErrLost)
		w.assertFree("k")
	})
}

func TestExclusiveLateRenewalDoesNotShortenAnExtension(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		w.link.next(opExtend, straggle(time.Second))
		pass(defaultTTL / 3)
		require.NoError(t, lock.Extend(w.ctx, time.Hour))
		pass(defaultTTL)

		w.link.always(swallow)
		pass(50 * time.Minute)
		require.NoError(t, cause(lock))
		w.assertTaken("k")
	})
}

func TestExclusiveLostLockIsNotReleasedBeforeUnlock(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		w.link.always(cutReply, opExtend) // the store keeps the lease, unknown to the holder
		lifetime(lock)
		pass(time.Second)
		assert.Empty(t, w.link.sent(opRelease))
		w.assertTaken("k")

		assertMatches(t, lock.Unlock(), locker.ErrLost)
		w.assertFree("k")
	})
}

func TestExclusiveEachCallHasItsOwnToken(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		for range 1000 {
			w.unlock(w.hold("k"))
		}
		tokens := slices.Compact(slices.Sorted(slices.Values(w.link.sent(opAcquire))))
		require.Len(t, tokens, 1000)
		for _, token := range tokens {
			// It takes 22 letters and digits to carry 128 bits.
			assert.Regexp(t, `^[A-Za-z0-9]{22,64}$`, token)
		}
	})
}

func TestFencedEachGrantIsLarger(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		released := w.hold("k")
		waiter := queue(w.ctx, w.rival, "k")
		w.unlock(released)
		handedOver := w.must(waiter.wait())
		w.store.Lose("k")
		afterEviction := w.hold("k", locker.WithoutRenewal())
		pass(defaultTTL)
		afterLapse := w.hold("k")

		assert.IsIncreasing(t, []int64{0, released.Fence(), handedOver.Fence(), afterEviction.Fence(), afterLapse.Fence()})
		assert.Equal(t, afterLapse.Fence(), w.info("k").Holders[0].Fence)
	})
}

func TestFenceOfSeesEnclosingLocks(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		outer := w.hold("outer")
		inner := w.must(w.locks.Lock(outer.Context(), "inner"))
		assert.Nil(t, locker.FromContext(w.ctx))
		assert.Same(t, inner, locker.FromContext(inner.Context()))

		for key, want := range map[string]int64{"outer": outer.Fence(), "inner": inner.Fence(), "other": 0} {
			fence, ok := inner.FenceOf(key)
			assert.Equal(t, want, fence, key)
			assert.Equal(t, want != 0, ok, key)
		}
		_, ok := outer.FenceOf("inner")
		assert.False(t, ok)
	})
}
