package server

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/adapters"
)

func TestCleanCloseLeavesNothingRunning(t *testing.T) {
	aloneOnEachAdapter(t, func(t *testing.T, s *scene) {
		store := s.adapter.Open(t, adapters.Config{Addr: s.server.Addr})
		// The Redis clients keep goroutines for their connections, which are not ours.
		defer goleak.VerifyNone(t, goleak.IgnoreCurrent(),
			goleak.IgnoreAnyFunction("github.com/redis/rueidis.(*pipe)._background"),
			goleak.IgnoreAnyFunction("github.com/redis/rueidis.(*pipe)._backgroundWrite"))
		subscriptions := func() int { return len(s.server.Admin.PubSubChannels(t.Context(), "*").Val()) }

		locks := s.clientOn(store)
		held := s.hold(locks)
		go func() {
			<-held.Context().Done()
			_ = held.Unlock() // the test gets the same result from its own call
		}()
		waiters := []<-chan outcome{s.enqueue(t.Context(), locks), s.enqueue(t.Context(), locks, locker.Shared())}
		until(t, "the client has subscribed", func() bool { return subscriptions() == 1 })

		require.NoError(t, locks.Close())
		require.ErrorIs(t, context.Cause(held.Context()), locker.ErrClosed)
		require.NoError(t, held.Unlock())
		for _, pending := range waiters {
			require.ErrorIs(t, receive(t, pending).err, locker.ErrClosed)
		}
		assert.Equal(t, locker.Info{}, s.inspect(), "Close waits for the clean-up")
		until(t, "the subscription is gone", func() bool { return subscriptions() == 0 })
		require.ErrorIs(t, locks.Do(t.Context(), key, noWork), locker.ErrClosed)
	})
}

func TestCleanCloseLetsALockThatIsStillHeldLapse(t *testing.T) {
	onEachAdapter(t, func(t *testing.T, s *scene) {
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
		s.awaitSubscriptions(2)

		require.NoError(t, closing.Close())
		require.ErrorIs(t, receive(t, ended).err, locker.ErrClosed)
		s.awaitSubscriptions(1)
		assert.Equal(t, 1, s.inspect().Waiters)

		require.NoError(t, holder.Unlock())
		require.NoError(t, s.granted(pending).Unlock())
	})
}
