package parity

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
)

func TestRedisAsTimePasses(t *testing.T) {
	if testing.Short() {
		t.Skip("miniredis is slow at running the script")
	}
	t.Parallel()
	subject{timing: fakeTime, inBubble: true, open: func(*rapid.T) store {
		m := miniredis.NewMiniRedis()
		m.ClockTTL(true)
		rdb := redis.NewClient(&redis.Options{
			Addr:   "127.0.0.1:0", // never dialled; the default is a name, which go-redis would look up
			Dialer: func(context.Context, string, string) (net.Conn, error) { return m.Dial() },
		})
		return store{Backend: redisv9.New(rdb), settle: synctest.Wait, close: func() {
			_ = rdb.Close()
			m.Close()
		}}
	}}.check(t)
}

// No key falls due within realTimeLimit, so there is no background work to wait for.
func TestRealRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = rdb.Close() })
	subject{timing: realTime, open: func(t *rapid.T) store {
		ctx := context.Background()
		require.NoError(t, rdb.FlushAll(ctx).Err())
		start := time.Now()
		return store{
			Backend: redisv9.New(rdb),
			flush: func(address string) {
				require.NoError(t, rdb.Publish(ctx, backend.ReservedPrefix+"wake:"+address, flushToken+" 1 0 0").Err())
			},
			slack: func() time.Duration {
				if time.Since(start) > realTimeLimit {
					t.Skip("the run was so slow that time may have changed an answer")
				}
				// Each step may round the time to the millisecond.
				return time.Since(start) + maxSteps*ms
			},
		}
	}}.check(t)
}
