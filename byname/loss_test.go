package byname_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/byname"
)

func TestLateUnlockFreesNoOtherLock(t *testing.T) {
	for title, lose := range map[string]func(scene, *byname.Locker){
		"after a known loss":      scene.lockAndLose,
		"after an unnoticed loss": func(s scene, names *byname.Locker) { s.lock(names); s.store.Lose(key) },
	} {
		simulate(t, title, func(s scene) {
			names := s.names()
			lose(s, names)
			second := start(s.Context(), names)
			third := start(s.Context(), names)
			require.Empty(s, second)

			require.ErrorIs(s, names.Unlock(s.Context(), name), locker.ErrLost)
			require.NoError(s, <-second)
			time.Sleep(time.Minute)
			require.Empty(s, third)
			s.unlock(names)
			require.NoError(s, <-third)
			s.unlock(names)
			assert.Zero(s, names.Remembered())
		})
	}

	simulate(t, "of another process", func(s scene) {
		names, other := s.names(), s.names()
		s.lockAndLose(names)
		s.lock(other)
		require.ErrorIs(s, names.Unlock(s.Context(), name), locker.ErrLost)
		s.unlock(other)
	})

	simulate(t, "in a crowd that keeps losing its leases", func(s scene) {
		names := s.names()
		var inside atomic.Int32
		var crowd sync.WaitGroup
		for caller := range 8 {
			crowd.Go(func() {
				for round := range 20 {
					if err := names.Lock(s.Context(), name); err != nil {
						s.Error(err)
						return
					}
					assert.EqualValues(s, 1, inside.Add(1))
					lose := (caller+round)%3 == 0
					if lose {
						s.store.Lose(key)
					}
					time.Sleep(2 * time.Second)
					inside.Add(-1)
					err := names.Unlock(s.Context(), name)
					assert.Equal(s, lose, err != nil, "Unlock: %v", err)
				}
			})
		}
		crowd.Wait()
		assert.Zero(s, names.Remembered())
	})
}

func TestWaitForALostHolder(t *testing.T) {
	// gaveUp checks that the call left the key free, and the name with the lost holder.
	gaveUp := func(s scene, names *byname.Locker) {
		assert.Equal(s, locker.KindFree, s.kind())
		require.ErrorIs(s, names.Unlock(s.Context(), name), locker.ErrLost)
		assert.Zero(s, names.Remembered())
	}

	simulate(t, "is not made by TryLock", func(s scene) {
		names := s.names()
		s.lockAndLose(names)
		ok, err := names.TryLock(s.Context(), name)
		require.NoError(s, err)
		assert.False(s, ok)
		gaveUp(s, names)
	})

	simulate(t, "is not made with WithWait(0)", func(s scene) {
		names := s.names(locker.WithWait(0))
		s.lockAndLose(names)
		err := names.Lock(s.Context(), name)
		var busy *locker.BusyError
		require.ErrorAs(s, err, &busy)
		assert.Equal(s, key, busy.Key)
		require.NotErrorIs(s, err, context.DeadlineExceeded)
		gaveUp(s, names)
	})

	simulate(t, "shares WithWait with the wait for the key", func(s scene) {
		names, other := s.names(locker.WithWait(5*time.Second)), s.names()
		s.lockAndLose(names)
		s.lock(other)
		began, waiter := time.Now(), start(s.Context(), names)
		time.Sleep(2 * time.Second)
		s.unlock(other)
		err := <-waiter
		require.ErrorIs(s, err, locker.ErrBusy)
		require.ErrorIs(s, err, context.DeadlineExceeded)
		assert.Equal(s, 5*time.Second, time.Since(began))
		gaveUp(s, names)
	})

	simulate(t, "ends with its context, even if the store hangs", func(s scene) {
		names := s.names()
		s.lockAndLose(names)
		ctx, cancel := context.WithCancel(s.Context())
		waiter := start(ctx, names)
		s.store.hanging.Store(true)
		cancel()
		synctest.Wait()
		require.Len(s, waiter, 1)
		err := <-waiter
		require.ErrorIs(s, err, locker.ErrBusy)
		require.ErrorIs(s, err, context.Canceled)
		s.store.hanging.Store(false)
		time.Sleep(5 * time.Second)
		gaveUp(s, names)
	})

	simulate(t, "ends at Close", func(s scene) {
		locks := s.client()
		names := byname.New(locks, prefix)
		s.lockAndLose(names)
		waiter := start(s.Context(), names)
		require.NoError(s, locks.Close())
		require.ErrorIs(s, <-waiter, locker.ErrClosed)
		gaveUp(s, names)
	})

	simulate(t, "ends if its own lease is lost", func(s scene) {
		names := s.names()
		s.lockAndLose(names)
		waiter := start(s.Context(), names)
		s.store.Lose(key)
		require.ErrorIs(s, <-waiter, locker.ErrLost)
		gaveUp(s, names)
	})
}
