package locktest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/locktest"
)

func TestGuardGivesTheStoresVerdict(t *testing.T) {
	inBothTimes(t, func(t *testing.T, store *locktest.Store) {
		locks := store.Client()
		lock := hold(t.Context(), t, locks, "k")
		enclosed := hold(lock.Context(), t, locks, "inner")
		require.NoError(t, store.Guard(enclosed.Context(), "k"))
		require.ErrorIs(t, store.Guard(t.Context(), "k"), locker.ErrInvalid)
		require.ErrorIs(t, store.Guard(lock.Context(), "inner"), locker.ErrInvalid)
		require.ErrorIs(t, locktest.New(t).Guard(lock.Context(), "k"), locker.ErrLost)

		cancelled, cancel := context.WithCancel(lock.Context())
		cancel()
		require.ErrorIs(t, store.Guard(cancelled, "k"), context.Canceled)

		store.CutOff(locks)
		require.NoError(t, store.Guard(lock.Context(), "k"))
		store.Reconnect(locks)

		store.LoseSilently("k")
		next := hold(t.Context(), t, store.Client(), "k")
		require.NoError(t, store.Guard(next.Context(), "k"))
		require.ErrorIs(t, store.Guard(lock.Context(), "k"), locker.ErrLost)
		require.NoError(t, lock.Context().Err(), "the guard tells only its caller")
		require.ErrorIs(t, lock.Unlock(), locker.ErrLost)

		require.NoError(t, next.Unlock())
		require.ErrorIs(t, store.Guard(next.Context(), "k"), locker.ErrLost)
	})
}

func TestGuardExtendsNothing(t *testing.T) {
	inFakeTime(t, func(t *testing.T, store *locktest.Store) {
		locks := store.Client()
		lock := hold(t.Context(), t, locks, "k", locker.WithoutRenewal(), locker.WithTTL(10*time.Millisecond))
		time.Sleep(5 * time.Millisecond)
		require.NoError(t, store.Guard(lock.Context(), "k"))
		require.Equal(t, 5*time.Millisecond, must(locks.Inspect(t.Context(), "k")).TTL)
	})
}
