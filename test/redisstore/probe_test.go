package redisstore_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestWaitersPollOnlyWhileTheServerRefusesToPublish(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	store := adapters.GoRedis.Open(t, adapters.Config{Addr: server.Addr})
	acquire(t, store, request("job", "HOLDER"), backend.Granted)

	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() { store.Features().Listen(ctx, "HOME", func(backend.Wake) {}) })

	waiter := request("job", "WAITER")
	waiter.Place = backend.Place{Address: "HOME", Attempt: 1}
	beats := []backend.HeartbeatRequest{{Address: "HOME", Beat: 1}}
	await := func(polling bool) {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			polls := make(chan bool, 1)
			store.Features().QueueHeartbeat(ctx, beats, func(_ int, res backend.HeartbeatResult, err error) {
				assert.NoError(c, err)
				polls <- res.Poll
			})
			assert.Equal(c, polling, <-polls, "a waiter with heartbeats")

			res, err := store.Acquire(ctx, waiter)
			require.NoError(c, err)
			assert.Equal(c, polling, res.Recheck <= 100*time.Millisecond, "a waiter without them")
		}, patience, 20*time.Millisecond)
	}
	await(false)
	server.Do("ACL", "SETUSER", "default", "-publish")
	await(true)
	server.Do("ACL", "SETUSER", "default", "+publish")
	await(false)
}
