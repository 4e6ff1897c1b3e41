package peers

import (
	"context"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	syncredis "github.com/go-redsync/redsync/v4/redis"
	syncgoredis "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	syncredigo "github.com/go-redsync/redsync/v4/redis/redigo"
	syncrueidis "github.com/go-redsync/redsync/v4/redis/rueidis"
	redigoredis "github.com/gomodule/redigo/redis"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidiscompat"
	"github.com/redis/rueidis/rueidislock"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/bench/internal/workload"
	"github.com/locker/locker/internal/testkit/adapters"
)

// ttl is our default, for the peers that have none.
const ttl = 10 * time.Second

var (
	redsyncs = []workload.Subject{
		redsyncOn("redisv9", func(tb testing.TB, addr string) syncredis.Pool {
			return syncgoredis.NewPool(openGoRedis(tb, addr))
		}),
		redsyncOn("rueidis", func(tb testing.TB, addr string) syncredis.Pool {
			return syncrueidis.NewPool(rueidiscompat.NewAdapter(openRueidis(tb, addr)))
		}),
		redsyncOn("redigo", func(tb testing.TB, addr string) syncredis.Pool {
			return syncredigo.NewPool(openRedigo(tb, addr))
		}),
	}
	redislockSubject   = workload.Subject{Library: "redislock", Client: "redisv9", Open: openRedislock}
	rueidislockSubject = workload.Subject{Library: "rueidislock", Client: "rueidis", Open: openRueidislock}
)

func openGoRedis(tb testing.TB, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

func openRueidis(tb testing.TB, addr string) rueidis.Client {
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}})
	require.NoError(tb, err)
	tb.Cleanup(client.Close)
	return client
}

func openRedigo(tb testing.TB, addr string) *redigoredis.Pool {
	// Room for every goroutine, so that none has to dial twice.
	pool := &redigoredis.Pool{MaxIdle: 256, Dial: func() (redigoredis.Conn, error) { return redigoredis.Dial("tcp", addr) }}
	tb.Cleanup(func() { _ = pool.Close() })
	return pool
}

func redsyncOn(client string, pool func(testing.TB, string) syncredis.Pool) workload.Subject {
	return workload.Subject{Library: "redsync", Client: client, Open: func(tb testing.TB, server adapters.Config) workload.Lock {
		rs := redsync.New(pool(tb, server.Addr))
		return func(ctx context.Context, key string) (func() error, error) {
			mutex := rs.NewMutex(key)
			return func() error {
				_, err := mutex.Unlock()
				return err
			}, mutex.LockContext(ctx)
		}
	}}
}

func openRedislock(tb testing.TB, server adapters.Config) workload.Lock {
	locks := redislock.New(openGoRedis(tb, server.Addr))
	return func(ctx context.Context, key string) (func() error, error) {
		// The backoff is that of redislock's own example.
		lock, err := locks.Obtain(ctx, key, ttl, &redislock.Options{RetryStrategy: redislock.LinearBackoff(100 * time.Millisecond)})
		return func() error { return lock.Release(context.Background()) }, err
	}
}

func openRueidislock(tb testing.TB, server adapters.Config) workload.Lock {
	locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{server.Addr}},
		// Its README advises both for one server of Redis 7.0.5 or later.
		KeyMajority: 1, NoLoopTracking: true,
		// With the default of 20 ms, an acquire that a busy machine slows down is
		// given up, and its caller then waits for a free key.
		TryNextAfter: time.Second,
	})
	require.NoError(tb, err)
	tb.Cleanup(locks.Close)
	return func(ctx context.Context, key string) (func() error, error) {
		_, release, err := locks.WithContext(ctx, key)
		return func() error {
			release()
			return nil
		}, err
	}
}
