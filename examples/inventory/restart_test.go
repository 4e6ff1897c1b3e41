package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/examples/internal/demo"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

const stocked = 100

func TestStockIsSoldExactlyWithNoFenceWhileTheLocksRedisRestartsEmpty(t *testing.T) {
	untilTold := func(ctx context.Context, _ stock) { <-ctx.Done() }
	assert.Equal(t, stocked, sellThroughRestart(t, untilTold))
}

// This shows that the test above can fail.
func TestTheSameStockIsOversoldWithoutTheLockDelay(t *testing.T) {
	untilOthersSell := func(_ context.Context, s stock) {
		assert.Eventually(t, func() bool {
			left, err := s.read(t.Context(), 0)
			return err == nil && left < stocked/2
		}, time.Minute, 5*time.Millisecond)
	}
	assert.Greater(t, sellThroughRestart(t, untilOthersSell, redisstore.WithLockDelay(0)), stocked)
}

// sellThroughRestart has six sellers empty a stock that checks no fence, and returns
// how many items they sold. The Redis with the locks is killed and restarted empty
// during the payment for the middle item. That payment lasts as long as pay, and its
// sale is then recorded whatever has become of the lock.
func sellThroughRestart(t *testing.T, pay func(context.Context, stock), opts ...redisstore.Option) int {
	if testing.Short() {
		t.Skip("slow")
	}
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	lockServer, goods := redistest.Start(t), stock{redistest.Start(t).Admin, "stock"}
	require.NoError(t, goods.fill(ctx, stocked))
	var clients []*locker.Client
	for i := range sellers {
		locks := locker.New(adapters.All[i%len(adapters.All)].Open(t, adapters.Config{Addr: lockServer.Addr}, opts...))
		defer locks.Close()
		clients = append(clients, locks)
	}

	paying, restarted, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	sell := func(held context.Context, client string) error {
		left, err := goods.read(ctx, 0)
		if err != nil || left != stocked/2 {
			return sellOne(held, goods, client, 0, time.Millisecond)
		}
		select {
		case paying <- struct{}{}:
			<-restarted
			pay(held, goods)
		case <-restarted:
		}
		return goods.recordSale(ctx, 0, left-1, client)
	}
	go func() {
		done <- demo.Together(ctx, len(sellers), func(ctx context.Context, i int) error {
			for {
				err := clients[i].Do(ctx, stockLock, func(held context.Context) error { return sell(held, sellers[i]) })
				if errors.Is(err, errSoldOut) {
					return nil
				} else if err != nil && !errors.Is(err, locker.ErrLost) {
					return err
				}
			}
		})
	}()

	select {
	case <-paying:
	case err := <-done:
		t.Fatal("the sale ended before the restart:", err)
	}
	lockServer.Restart()
	close(restarted)
	require.NoError(t, <-done)
	sold, err := goods.sales(ctx)
	require.NoError(t, err)
	return sold.GoRedis + sold.Rueidis + sold.Redigo
}
