package everystore

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/backend/sqlstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/mysqltest"
	"github.com/locker/locker/internal/testkit/pgtest"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/shards"
)

const patience = adaptertest.Patience

// stores each start a server, and return a store on it.
var stores = map[string]func(*testing.T) backend.Backend{
	"Redis": func(t *testing.T) backend.Backend {
		return adapters.All[0].Open(t, adapters.Config{Addr: redistest.Start(t).Addr})
	},
	"PostgreSQL": func(t *testing.T) backend.Backend {
		pool := pgtest.Pool(t, pgtest.Start(t, "fsync=off").URL())
		require.NoError(t, postgres.Migrate(t.Context(), pool))
		store := postgres.New(pool)
		t.Cleanup(func() { assert.NoError(t, store.Close()) })
		return store
	},
	"MariaDB": func(t *testing.T) backend.Backend {
		server := mysqltest.Start(t, mysqltest.MariaDB)
		return migrated(t, sqlstore.NewMySQL(mysqltest.Open(t, server.DSN(server.NewDatabase()))))
	},
	"SQLite": func(t *testing.T) backend.Backend {
		db, err := sql.Open("sqlite", "file:"+filepath.Join(t.TempDir(), "app.db")+"?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)")
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, db.Close()) })
		return migrated(t, sqlstore.NewSQLite(db))
	},
}

func migrated(t *testing.T, store *sqlstore.Store) backend.Backend {
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	require.NoError(t, store.Migrate(t.Context()))
	return store
}

func TestEveryStore(t *testing.T) {
	for name, start := range stores {
		t.Run(name, func(t *testing.T) {
			if testing.Short() && name != "Redis" {
				t.Skip("slow")
			}
			t.Parallel()
			store := start(t)
			client := func() *locker.Client {
				locks := locker.New(store, locker.WithDefaults(locker.WithTTL(10*time.Minute)), locker.WithOperationTimeout(patience))
				t.Cleanup(func() { assert.NoError(t, locks.Close()) })
				return locks
			}
			t.Run("Wanted", func(t *testing.T) { testWanted(t, client(), client()) })
			t.Run("deadlock", func(t *testing.T) { testDeadlock(t, client(), client()) })
			t.Run("shards", func(t *testing.T) { testShards(t, client) })
		})
	}
}

// testWanted has one reader ask before a writer comes, and one afterwards.
func testWanted(t *testing.T, readers, writer *locker.Client) {
	var held []*locker.Lock
	for range 2 {
		lock, err := readers.Lock(t.Context(), "k", locker.Shared())
		require.NoError(t, err)
		held = append(held, lock)
	}
	held[0].Wanted()
	written := make(chan error, 1)
	go func() { written <- writer.Do(t.Context(), "k", func(context.Context) error { return nil }) }()
	for _, lock := range held {
		select {
		case <-lock.Wanted():
		case <-time.After(patience):
			t.Error("the reader was not told")
		}
		require.NoError(t, lock.Unlock())
	}
	require.NoError(t, <-written)
}

// testDeadlock has two clients that give no metadata each wait for the other's key.
func testDeadlock(t *testing.T, a, b *locker.Client) {
	self := fmt.Sprintf(`^host=\S+ pid=%d program=everystore\.test$`, os.Getpid())
	first, err := a.Lock(t.Context(), "first", locker.WithTTL(time.Hour))
	require.NoError(t, err)
	second, err := b.Lock(t.Context(), "second")
	require.NoError(t, err)
	var waits sync.WaitGroup
	for locks, key := range map[*locker.Client]string{a: "second", b: "first"} {
		waits.Go(func() { assert.NoError(t, locks.Do(t.Context(), key, func(context.Context) error { return nil })) })
	}

	for _, key := range []string{"first", "second"} {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			waiters, err := a.Waiters(t.Context(), key)
			require.NoError(c, err)
			require.Len(c, waiters, 1)
			assert.Regexp(c, self, waiters[0].Metadata)
			assert.Greater(c, waiters[0].Waited, 100*time.Millisecond)
		}, patience, 20*time.Millisecond)
		info, err := a.Inspect(t.Context(), key)
		require.NoError(t, err)
		assert.Regexp(t, self, info.Holders[0].Metadata)
		_, err = a.TryLock(t.Context(), key)
		require.EqualError(t, err, fmt.Sprintf("locker: lock is busy: %q", key))
	}

	require.NoError(t, b.BreakFence(t.Context(), "first", first.Fence()))
	require.ErrorIs(t, first.Unlock(), locker.ErrLost)
	require.NoError(t, second.Unlock())
	waits.Wait()
}

func testShards(t *testing.T, client func() *locker.Client) {
	keys := make([]string, 13)
	for i := range keys {
		keys[i] = fmt.Sprint("shard:", i)
	}
	var mu sync.Mutex
	serving := make(map[string]int)
	var running sync.WaitGroup
	defer running.Wait()

	join := func(worker int) context.CancelFunc {
		locks := client()
		ctx, leave := context.WithCancel(t.Context())
		running.Go(func() {
			assert.ErrorIs(t, shards.Run(ctx, locks, "group", keys, func(ctx context.Context, key string) error {
				mu.Lock()
				assert.NotContains(t, serving, key)
				serving[key] = worker
				mu.Unlock()
				<-ctx.Done()
				mu.Lock()
				defer mu.Unlock()
				delete(serving, key)
				return nil
			}), context.Canceled)
		})
		return leave
	}
	await := func(want ...int) {
		t.Helper()
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			mu.Lock()
			defer mu.Unlock()
			sizes := make(map[int]int)
			for _, worker := range serving {
				sizes[worker]++
			}
			assert.Equal(c, want, slices.Sorted(maps.Values(sizes)))
		}, patience, 10*time.Millisecond)
	}

	leave := join(0)
	defer leave()
	await(13)
	defer join(1)()
	defer join(2)()
	await(4, 4, 5)
	leave()
	await(6, 7)
}
