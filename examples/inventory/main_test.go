package main

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/examples/internal/demo"
	"github.com/locker/locker/examples/internal/demotest"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestOversoldWithoutTheLockAndExactWithIt(t *testing.T) {
	demotest.Check(t, `without the lock: sold \d+ .*: oversold by \d+\nwith the lock: +sold 100 .*: exact\n`)
}

// It runs on a real server alone, since miniredis compiles the script anew for
// each request.
func TestFlashSaleIsExactWithAndWithoutLocalHandOff(t *testing.T) {
	output, err := demotest.Run(t, redistest.Start(t).Addr, "-flash")
	require.NoError(t, err, output)
	assert.Regexp(t, `in strict order: +sold 300 .*: exact\nlocal hand-off: +sold 300 .*: exact\nSold out after`, output)
}

func TestStockRefusesAStaleFence(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: redistest.Mini(t).Addr()})
	defer rdb.Close()
	ctx, stock := t.Context(), stock{rdb, "stock"}
	require.NoError(t, stock.fill(ctx, 1))

	const stalled, successor = 1<<53 - 2, 1<<53 - 1
	for _, fence := range []int64{stalled, successor} {
		left, err := stock.read(ctx, fence)
		require.NoError(t, err)
		require.Equal(t, 1, left)
	}
	require.ErrorIs(t, stock.recordSale(ctx, stalled, 0, "redigo"), errStaleFence)
	require.NoError(t, stock.recordSale(ctx, successor, 0, "rueidis"))

	sold, err := stock.sales(ctx)
	require.NoError(t, err)
	assert.Equal(t, sales{Rueidis: 1}, sold)
}

// The fence alone would keep the count exact, and so hide a lock that does not
// exclude.
func TestStaleFenceUnderALeaseThatLastedIsAFailure(t *testing.T) {
	env := &demo.Env{Redis: redis.NewClient(&redis.Options{Addr: redistest.Mini(t).Addr()})}
	defer env.Redis.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	require.NoError(t, env.Redis.HSet(ctx, env.Key(locked), "left", 1, "fence", int64(1<<53-1), "ready", len(sellers)).Err())

	require.ErrorIs(t, seller(ctx, env, []string{locked, "go-redis"}), errStaleFence)
}

func TestBadRedisURLFailsWithoutShowingThePassword(t *testing.T) {
	server := redistest.Mini(t)
	server.RequireAuth("right")
	for url, want := range map[string]string{
		"redis://:hunter2@" + server.Addr():    "WRONGPASS",
		" :hunter2@" + server.Addr() + "/ ":    "WRONGPASS",
		"redis://:hunter2%zz@" + server.Addr(): "REDIS_URL must be",
		"redis://:hunter2/x@" + server.Addr():  "REDIS_URL must be",
		"http://:hunter2@" + server.Addr():     "REDIS_URL must be",
	} {
		output, err := demotest.Run(t, url)
		require.Error(t, err, url)
		assert.Contains(t, output, want)
		assert.NotContains(t, output, "hunter2")
	}
}
