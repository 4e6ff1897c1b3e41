package locker_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

func TestFencedByTheKeyAndNotByTheInnermostLock(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		outer := w.hold("k")
		permit := w.reenter(outer, "pool", locker.WithPermits(2))
		fence, err := locker.Fence(permit.Context(), "k")
		require.NoError(t, err)
		assert.Equal(t, outer.Fence(), fence)
		assertInvalid(t, errOf(locker.Fence(permit.Context(), "other")), `does not hold "other"`)
		assertInvalid(t, errOf(locker.Fence(w.ctx, "k")), `does not hold "k"`)
	})
}

func TestFencedOnlyWhileTheHoldLasts(t *testing.T) {
	simulateEach(t, map[string]func(*world, *locker.Lock){
		"unlocked": func(w *world, lock *locker.Lock) { w.unlock(lock) },
		"detached": func(w *world, lock *locker.Lock) { w.detach(lock) },
		"lost":     func(w *world, _ *locker.Lock) { w.store.Lose("k"); pass(defaultTTL) },
	}, func(t *testing.T, w *world, end func(*world, *locker.Lock)) {
		outer := w.hold("k")
		inner := w.reenter(outer, "other")
		end(w, outer)
		assertMatches(t, errOf(locker.Fence(outer.Context(), "k")), locker.ErrLost)
		assertMatches(t, errOf(locker.Fence(inner.Context(), "k")), locker.ErrLost)
		require.NoError(t, errOf(locker.Fence(inner.Context(), "other")))
	})
}

func TestFencedNotByAnEnclosingLockThatWasUnlocked(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		outer := w.hold("k", locker.WithTTL(time.Minute))
		inner := w.reenter(outer, "other")
		w.unlock(outer)
		_, ok := inner.FenceOf("k")
		assert.False(t, ok)
		_, ok = outer.FenceOf("k")
		assert.True(t, ok, "a lock still knows its own")
	})
}

func TestFenceIsUnsupportedOnABackendThatHasNone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		fenced := w.occupy("fenced")
		lock := w.must(w.client(minimal{w.link}).Lock(fenced.Context(), "k"))
		assertMatches(t, errOf(locker.Fence(lock.Context(), "k")), errors.ErrUnsupported)
		assert.EqualValues(t, -1, lock.Fence())
		fence, ok := lock.FenceOf("k")
		assert.EqualValues(t, -1, fence)
		assert.False(t, ok)

		require.NoError(t, errOf(locker.Fence(lock.Context(), "fenced")), "that key is in another backend")
		w.unlock(lock)
		assertMatches(t, errOf(locker.Fence(lock.Context(), "k")), locker.ErrLost)
	})
}
