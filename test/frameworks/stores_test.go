package frameworks

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
)

// patience bounds every wait. Only a test that fails uses it up.
const patience = 30 * time.Second

// cluster is the nodes of one application, which share a store of locks.
type cluster struct {
	*testing.T
	connect func() backend.Backend
}

// onEachStore runs test on the memory backend and on a real Redis.
func onEachStore(t *testing.T, test func(cluster)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		store := memory.New()
		test(cluster{t, func() backend.Backend { return store }})
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		test(cluster{t, func() backend.Backend {
			rdb := redis.NewClient(&redis.Options{Addr: server.Addr})
			t.Cleanup(func() { assert.NoError(t, rdb.Close()) })
			return redisv9.New(rdb)
		}})
	})
}

// client returns the client of a new node.
func (c cluster) client() *locker.Client {
	locks := locker.New(c.connect())
	c.Cleanup(func() { assert.NoError(c, locks.Close()) })
	return locks
}

// awaitKey waits until the state of key is as wanted.
func (c cluster) awaitKey(key string, wanted func(locker.Info) bool) {
	c.Helper()
	locks := c.client()
	require.Eventually(c, func() bool {
		info, err := locks.Inspect(c.Context(), key)
		return err == nil && wanted(info)
	}, patience, 5*time.Millisecond)
}

func waiters(n int) func(locker.Info) bool {
	return func(info locker.Info) bool { return info.Waiters == n }
}

func held(info locker.Info) bool { return info.Kind == locker.KindExclusive }

func free(info locker.Info) bool { return info.Kind == locker.KindFree }

func receive[T any](c cluster, from <-chan T) (value T) {
	c.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		require.FailNow(c, "nothing was received")
	}
	return value
}
