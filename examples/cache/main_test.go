package main

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/examples/internal/demo"
	"github.com/locker/locker/examples/internal/demotest"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestOneOfManyMissesRebuilds(t *testing.T) {
	demotest.Check(t, `150 callers, 1 rebuild, 1 turn at the lock`)
}

func TestEntryThatIsEvictedEarlyIsRebuilt(t *testing.T) {
	server := redistest.Mini(t)
	env := &demo.Env{Redis: redis.NewClient(&redis.Options{Addr: server.Addr()})}
	defer env.Redis.Close()
	locks := env.NewLocks()
	defer locks.Close()

	for range 2 {
		entry, err := get(t.Context(), env, locks, "page", func() string { return page })
		require.NoError(t, err)
		require.Equal(t, page, entry)
		require.True(t, server.Del(env.Key("page")))
	}
}
