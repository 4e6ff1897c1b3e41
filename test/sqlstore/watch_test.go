package sqlstore

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

// The conformance suite expects no notices of a store that sends no wake-ups.
func TestWatcherHearsOfTheFirstWaiter(t *testing.T) {
	on(t, databases, func(t *testing.T, s *site) {
		store, other := s.store(), s.store()
		_, err := store.Acquire(t.Context(), backend.AcquireRequest{Key: "key", Token: "holder", TTL: time.Hour})
		require.NoError(t, err)

		var watching sync.WaitGroup
		defer watching.Wait()
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		calls := make(chan struct{}, 16)
		watching.Go(func() { store.Features().Watch(ctx, "key", func() { calls <- struct{}{} }) })
		hears := func(what string) {
			select {
			case <-calls:
			case <-ctx.Done():
				require.Fail(t, "the watcher did not hear of "+what)
			}
		}
		hears("its start")

		place := backend.Place{Address: "client", Attempt: 1, Beat: 1}
		_, err = other.Acquire(t.Context(), backend.AcquireRequest{Key: "key", Token: "waiter", TTL: time.Hour, Place: place})
		require.NoError(t, err)
		hears("the waiter")
	})
}
