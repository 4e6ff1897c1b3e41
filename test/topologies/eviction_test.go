package topologies

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

func cache(policy string) []string {
	return []string{"--maxmemory", "8mb", "--maxmemory-policy", policy}
}

// evict writes to the cache until the server has evicted key. It looks for the key
// in a way that does not count as a use.
func evict(t *testing.T, server *redistest.Server, key string) {
	t.Helper()
	value := strings.Repeat("x", 100<<10)
	for i := 0; len(server.Admin.Keys(t.Context(), key).Val()) > 0; i++ {
		require.Less(t, i, 100_000, "the key was never evicted")
		server.Do("SET", "{"+key+"}cached"+strconv.Itoa(i), value, "EX", 3600)
	}
}

var holds = map[string]locker.LockOption{"exclusive": locker.Exclusive(), "shared": locker.Shared(), "permits": locker.WithPermits(2)}

func TestAnEvictedLockStaysTakenUntilItsHolderHasStopped(t *testing.T) {
	for name, mode := range holds {
		t.Run(name, func(t *testing.T) {
			slow(t)
			server := redistest.Start(t, cache("volatile-lru")...)
			rival := open(t, adapters.Rueidis, at(server))
			held := lock(t, open(t, adapters.GoRedis, at(server)), "job", mode, locker.WithTTL(10*time.Second))
			evict(t, server, "job")

			require.ErrorIs(t, rival.Do(t.Context(), "job", nothing, mode, locker.WithWait(0)), locker.ErrBusy)
			require.NoError(t, try(t, rival, "another"))
			requireToldFirst(t, rival, held)
		})
	}
}

// DEL stands for an eviction at just the right moment.
func TestEveryWayToALeaseRecordsItsEnd(t *testing.T) {
	slow(t)
	ctx, server := t.Context(), redistest.Start(t, cache("volatile-lru")...)
	locks, rival := open(t, adapters.GoRedis, at(server)), open(t, adapters.Redigo, at(server))
	handOff := func(key string, mode locker.LockOption) {
		held := lock(t, locks, key)
		next := async(func() error { _, err := locks.Lock(ctx, key, mode); return err })
		awaitWaiters(t, locks, key, 1)
		require.NoError(t, held.Unlock())
		require.NoError(t, receive(t, next, "a hand-off"))
	}
	brief := []locker.LockOption{locker.WithTTL(2 * time.Second), locker.WithoutRenewal()}
	for key, take := range map[string]func(key string){
		"handed to a writer": func(key string) { handOff(key, locker.Exclusive()) },
		"handed to a reader": func(key string) { handOff(key, locker.Shared()) },
		"extended":           func(key string) { require.NoError(t, lock(t, locks, key, brief...).Extend(ctx, longTTL)) },
		"downgraded":         func(key string) { require.NoError(t, lock(t, locks, key).Downgrade(ctx)) },
		"lingering":          func(key string) { require.NoError(t, locks.Do(ctx, key, nothing, locker.WithMinHold(longTTL))) },
		"resumed": func(key string) {
			ticket, err := lock(t, locks, key, locker.WithTTL(patience)).Detach(ctx, patience)
			require.NoError(t, err)
			_, err = open(t, adapters.GoRedis, at(server)).Resume(ctx, ticket)
			require.NoError(t, err)
		},
	} {
		take(key)
		server.Do("DEL", key)
		var busy *locker.BusyError
		require.ErrorAs(t, try(t, rival, key), &busy, key)
		assert.Greater(t, busy.Holder.TTL, longTTL-patience, key)
	}
}

func TestAnEvictedLockIsFreedByItsHolderOrAnOperator(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, cache("volatile-lru")...)
	locks := open(t, adapters.GoRedis, at(server))
	for name, free := range map[string]func(*locker.Lock){
		"Unlock": func(held *locker.Lock) { require.ErrorIs(t, held.Unlock(), locker.ErrLost) },
		"Break":  func(*locker.Lock) { require.NoError(t, open(t, adapters.Redigo, at(server)).Break(t.Context(), "job")) },
	} {
		held := lock(t, locks, "job")
		server.Do("DEL", "job")
		require.ErrorIs(t, try(t, locks, "job"), locker.ErrBusy, name)
		free(held)
		require.NoError(t, try(t, locks, "job"), name)
	}
}

func TestOnceIsRememberedThoughItsLockWasEvicted(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, cache("volatile-lru")...)
	locks := open(t, adapters.GoRedis, at(server))
	for _, first := range []bool{true, false} {
		ran, err := locks.Once(t.Context(), "job", time.Hour, func(ctx context.Context) error { return server.Admin.Del(ctx, "job").Err() })
		require.NoError(t, err)
		assert.Equal(t, first, ran)
	}
}

// A client that may not call INFO keeps the ends of leases on any server.
func TestAnOperatorBreaksALockWhoseEndOnlyItsHolderKeeps(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, noInfo...)
	app := open(t, adapters.GoRedis, adapters.Config{Addr: server.Addr, Username: "app", Password: "secret"})
	lock(t, app, "job")
	require.NoError(t, open(t, adapters.GoRedis, at(server)).Break(t.Context(), "job"))
	require.NoError(t, try(t, app, "job"))
}

func TestTheEndsOfLeasesAreClearedAway(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, cache("volatile-lru")...)
	locks := open(t, adapters.GoRedis, at(server))
	for i := range 300 {
		require.NoError(t, locks.Do(t.Context(), "released"+strconv.Itoa(i), nothing, holds[[]string{"exclusive", "shared"}[i%2]]))
		require.NoError(t, locks.Do(t.Context(), "lapsed"+strconv.Itoa(i), nothing, locker.WithMinHold(50*time.Millisecond)))
	}
	eventually(t, "the set to go", func(c *assert.CollectT) {
		require.NoError(c, try(t, locks, "job"))
		assert.Zero(c, server.Admin.Exists(t.Context(), "__locker:ends").Val())
	})
}

func TestAPolicyThatChangesCoversTheLocksThatAreHeld(t *testing.T) {
	slow(t)
	server := redistest.Start(t, cache("noeviction")...)
	locks := open(t, adapters.GoRedis, at(server))
	lock(t, locks, "job", locker.WithoutRenewal())
	assert.EqualValues(t, 0, server.Do("EXISTS", "__locker:ends").Val())

	server.Do("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	eventually(t, "the lease's end", func(c *assert.CollectT) {
		assert.EqualValues(c, 1, server.Admin.Exists(t.Context(), "__locker:ends").Val())
	})
	evict(t, server, "job")
	require.ErrorIs(t, try(t, locks, "job"), locker.ErrBusy)
}

func TestAServerThatEvictsAllKeysIsRefused(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, cache("allkeys-lru")...)
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		err := open(t, a, at(server)).Do(t.Context(), a.Name, nothing)
		require.ErrorIs(t, err, locker.ErrRefused)
		require.ErrorContains(t, err, "set the policy to noeviction or volatile-lru")
		require.NoError(t, try(t, open(t, a, at(server), redisstore.WithLockDelay(0)), a.Name))
	})

	locks := open(t, adapters.GoRedis, at(server))
	require.ErrorIs(t, try(t, locks, "job"), locker.ErrRefused)
	server.Do("CONFIG", "SET", "maxmemory", "0")
	require.NoError(t, try(t, locks, "job"), "with no limit it evicts nothing")
}

func TestTheEndOfALeaseFollowsItWhileItsSlotMigrates(t *testing.T) {
	slow(t)
	ctx, cluster := t.Context(), redistest.StartCluster(t, append(cache("volatile-lru"), noFailover...)...)
	for _, a := range adapters.All {
		key := "job of " + a.Name
		locks := open(t, a, atCluster(cluster))
		kept := lock(t, locks, key, locker.WithTTL(4*time.Second))
		released := lock(t, locks, "{"+key+"}released")

		migration := cluster.BeginMigration(key)
		migration.Move(key, "{"+key+"}released")
		renewals := stat(t, migration.To, "commandstats", "cmdstat_pexpire:calls=")
		eventually(t, "two renewals", func(c *assert.CollectT) {
			assert.GreaterOrEqual(c, stat(t, migration.To, "commandstats", "cmdstat_pexpire:calls="), renewals+2)
		})
		require.NoError(t, kept.Extend(ctx, longTTL))
		require.NoError(t, released.Unlock())
		migration.Finish()

		require.NoError(t, context.Cause(kept.Context()))
		require.NoError(t, locks.Do(ctx, "{"+key+"}released", nothing, locker.WithWait(patience)))
		migration.To.Do("DEL", key)
		var busy *locker.BusyError
		require.ErrorAs(t, try(t, locks, key), &busy)
		assert.Greater(t, busy.Holder.TTL, longTTL-patience)
	}
}
