package main

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/examples/internal/demo"
	"github.com/locker/locker/examples/internal/demotest"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestShardsRebalance(t *testing.T) {
	demotest.Check(t, `north joins: .* 6 shards each for \[north\]
east joins: .* 3 shards each for \[east north\]
west joins: .* 2 shards each for \[east north west\]
north is killed: .* 3 shards each for \[east west\]
`)
}

// The fence alone would keep the data right, and so hide a lock that does not
// exclude.
func TestStaleFenceUnderALeaseThatLastedIsAFailure(t *testing.T) {
	env := &demo.Env{Redis: redis.NewClient(&redis.Options{Addr: redistest.Mini(t).Addr()})}
	defer env.Redis.Close()
	require.NoError(t, env.Redis.HSet(t.Context(), env.Key("fences"), keys[0], int64(1<<53-1)).Err())

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.ErrorIs(t, worker(ctx, env, []string{"north"}), errStaleFence)
}
