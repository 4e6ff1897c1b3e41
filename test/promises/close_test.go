package promises

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/adapters"
)

func TestCleanCloseLeavesNothingRunning(t *testing.T) {
	aloneOnEachAdapter(t, func(t *testing.T, s *scene) {
		store := s.adapter.Open(t, adapters.Config{Addr: s.server.Addr})
		// The Redis clients keep goroutines for their connections, which are not ours.
		defer goleak.VerifyNone(t, goleak.IgnoreCurrent(),
			goleak.IgnoreAnyFunction("github.com/redis/rueidis.(*pipe)._background"),
			goleak.IgnoreAnyFunction("github.com/redis/rueidis.(*pipe)._backgroundWrite"),
			goleak.IgnoreAnyFunction("github.com/valkey-io/valkey-go.(*pipe)._background"),
			goleak.IgnoreAnyFunction("github.com/valkey-io/valkey-go.(*pipe)._backgroundWrite"))

		locks := s.clientOn(store)
		held := s.hold(locks)
		go func() {
			<-held.Context().Done()
			_ = held.Unlock() // the test gets the same result from its own call
		}()
		waiters := []<-chan outcome{s.enqueue(t.Context(), locks), s.enqueue(t.Context(), locks, locker.Shared())}
		s.awaitWakeChannels(1)

		require.NoError(t, locks.Close())
		require.ErrorIs(t, context.Cause(held.Context()), locker.ErrClosed)
		require.NoError(t, held.Unlock())
		for _, pending := range waiters {
			require.ErrorIs(t, receive(t, pending).err, locker.ErrClosed)
		}
		assert.Equal(t, locker.Info{}, s.inspect(), "Close waits for the clean-up")
		until(t, "no subscription is left", func() bool { return len(s.channels("*")) == 0 })
		require.ErrorIs(t, locks.Do(t.Context(), key, noWork), locker.ErrClosed)
	})
}

func TestCleanCloseLetsALockThatIsStillHeldLapse(t *testing.T) {
	slow(t)
	onOneAdapter(t, func(t *testing.T, s *scene) {
		locks := s.client(usualTimeout)
		held := s.hold(locks, locker.WithTTL(2*shortTTL))
		require.NoError(t, locks.Close())
		require.ErrorIs(t, context.Cause(held.Context()), locker.ErrClosed)
		s.requireBusy(s.rival) // its holder may still be at work
		s.awaitFree()
	})
}

func TestCleanCloseLeavesOtherClientsOfTheStoreWorking(t *testing.T) {
	onEachAdapter(t, func(t *testing.T, s *scene) {
		holder := s.hold(s.rival)
		store := s.store()
		closing, staying := s.clientOn(store), s.clientOn(store)
		ended := s.enqueue(t.Context(), closing)
		pending := s.enqueue(t.Context(), staying)
		s.awaitWakeChannels(2)

		require.NoError(t, closing.Close())
		require.ErrorIs(t, receive(t, ended).err, locker.ErrClosed)
		s.awaitWakeChannels(1)
		assert.Equal(t, 1, s.inspect().Waiters)

		require.NoError(t, holder.Unlock())
		require.NoError(t, s.granted(pending).Unlock())
	})
}
