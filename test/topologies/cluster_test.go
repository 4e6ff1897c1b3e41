package topologies

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
	lockrueidis "github.com/locker/locker/rueidis"
)

var spellings = []string{
	"a{b}c", "{}", "a}", "a", "{a}", "{", "}", "}{", "{{a}}", "{}{a}", "a{}b{c}", "{a}{b}", "{a", " ", "\x00\xff\r\n", "ключ",
}

// These take turns on one Cluster, which each leaves healthy.
func TestCluster(t *testing.T) {
	slow(t)
	cluster := redistest.StartCluster(t, noFailover...)
	t.Run("keys of any spelling are independent", func(t *testing.T) { keysOfAnySpellingAreIndependent(t, cluster) })
	t.Run("batches by node", func(t *testing.T) { batchesByNode(t, cluster) })
	t.Run("a plain client on one node is told so", func(t *testing.T) { plainClientOnOneNodeIsToldSo(t, cluster) })
	t.Run("a master that hangs holds up only its own keys", func(t *testing.T) { hungMasterHoldsUpOnlyItsOwnKeys(t, cluster) })
}

func keysOfAnySpellingAreIndependent(t *testing.T, cluster *redistest.Cluster) {
	for _, prefix := range []string{"", "app:", "{app}:", "}"} {
		t.Run("prefix "+strconv.Quote(prefix), func(t *testing.T) {
			var clients []*locker.Client
			for _, a := range adapters.All {
				clients = append(clients, open(t, a, atCluster(cluster), redisstore.WithPrefix(prefix)))
			}
			for i, locks := range clients {
				// All are held together, so no two spellings share a lock.
				all, err := locks.LockAll(t.Context(), spellings)
				require.NoError(t, err)
				for _, key := range spellings {
					require.ErrorIs(t, try(t, clients[(i+1)%len(clients)], key), locker.ErrBusy, "%q", key)
					require.EqualValues(t, 1, cluster.MasterOf(prefix+key).Do("EXISTS", prefix+key).Val(), "%q", key)
				}
				require.NoError(t, all.Unlock())
			}
			contend(t, clients, spellings)
		})
	}
}

// contend has every client take every key several times, all at once, and
// checks that holds never overlap and that fences rise.
func contend(t *testing.T, clients []*locker.Client, keys []string) {
	t.Helper()
	var wg sync.WaitGroup
	for _, key := range keys {
		var holders, last atomic.Int64
		work := func(ctx context.Context) error {
			defer holders.Add(-1)
			fence := locker.FromContext(ctx).Fence()
			assert.EqualValues(t, 1, holders.Add(1), "the holders of %q", key)
			assert.Greater(t, fence, last.Swap(fence), "the fence of %q", key)
			time.Sleep(time.Millisecond) // so that others have to queue
			return nil
		}
		for _, locks := range clients {
			wg.Go(func() {
				for range 3 {
					assert.NoError(t, locks.Do(t.Context(), key, work), "%q", key)
				}
			})
		}
	}
	wg.Wait()
}

func numbered(stem string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint(stem, ":", i)
	}
	return keys
}

func batchesByNode(t *testing.T, cluster *redistest.Cluster) {
	total := func(section, name string) (n int) {
		for _, node := range cluster.Nodes {
			n += stat(t, node, section, name)
		}
		return n
	}
	for _, a := range adapters.All {
		t.Run(a.Name, func(t *testing.T) {
			locks := open(t, a, atCluster(cluster))
			contend(t, []*locker.Client{locks}, numbered("warm", 32)) // it learns the masters
			for _, node := range cluster.Nodes {
				node.Do("CONFIG", "RESETSTAT")
			}

			all, err := locks.LockAll(t.Context(), numbered(a.Name, 256))
			require.NoError(t, err)
			defer all.Unlock()

			// A server reads a whole pipeline at once.
			scripts, reads := total("commandstats", "cmdstat_evalsha:calls="), total("stats", "total_reads_processed:")
			assert.Less(t, reads, scripts/2, "scripts should share round trips")
			assert.Zero(t, total("errorstats", "errorstat_MOVED:count="), "each should go to its own master")
		})
	}
}

func hungMasterHoldsUpOnlyItsOwnKeys(t *testing.T, cluster *redistest.Cluster) {
	hung := cluster.Nodes[0]
	var stuck, free []string
	for _, key := range numbered("key", 48) {
		if cluster.MasterOf(key) == hung {
			stuck = append(stuck, key)
		} else {
			free = append(free, key)
		}
	}
	var clients []*locker.Client
	for _, a := range adapters.All {
		clients = append(clients, open(t, a, atCluster(cluster)))
	}
	contend(t, clients, append(stuck, free...))

	hung.Freeze()
	var wg sync.WaitGroup
	for i, locks := range clients {
		for _, key := range stuck {
			wg.Go(func() { assert.ErrorIs(t, try(t, locks, key), locker.ErrUnavailable) })
		}
		for _, key := range free {
			wg.Go(func() {
				assert.NoError(t, locks.Do(t.Context(), key, nothing, locker.Shared(), locker.WithWait(0)), adapters.All[i].Name)
			})
		}
	}
	wg.Wait()
	hung.Thaw()
}

func TestPlainClientOnServerThatEnforcesSlots(t *testing.T) {
	slow(t)
	server := redistest.StartClusterNode(t)
	t.Run("works WithSharding", func(t *testing.T) {
		startContests(t, "key", at(server), redisstore.WithSharding()).finish(t)
	})
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		contend(t, []*locker.Client{open(t, a, at(server), redisstore.WithSharding(), redisstore.WithPrefix(a.Name))}, spellings)

		_, err := open(t, a, at(server)).Lock(t.Context(), "key")
		requireRefused(t, err, "redisstore.WithSharding()")
	})
}

func plainClientOnOneNodeIsToldSo(t *testing.T, cluster *redistest.Cluster) {
	elsewhere := cluster.Nodes[0]
	require.NotSame(t, elsewhere, cluster.MasterOf("key"))
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		for _, opts := range [][]redisstore.Option{nil, {redisstore.WithSharding()}} {
			_, err := open(t, a, at(elsewhere), opts...).Lock(t.Context(), "key")
			requireRefused(t, err, "use a Cluster client")
		}
	})
}

// requireRefused checks the error of a call that was free to wait, and so would
// have ended with its deadline had it been tried again.
func requireRefused(t *testing.T, err error, naming string) {
	t.Helper()
	require.ErrorIs(t, err, backend.ErrRefused)
	require.NotErrorIs(t, err, locker.ErrUnavailable)
	require.NotErrorIs(t, err, context.DeadlineExceeded)
	require.Regexp(t, naming, err.Error())
}

func TestShardedAndUnshardedClientsExcludeEachOther(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	clients := []*locker.Client{open(t, adapters.GoRedis, at(server)), open(t, adapters.Rueidis, at(server), redisstore.WithSharding())}
	var all contests
	for i, holders := range clients {
		for _, kind := range kinds {
			c := &contest{key: fmt.Sprint(kind.name, i), kind: kind.name}
			c.hold(t, holders, kind.hold)
			c.wait(t, clients[1-i], kind.wait)
			awaitWaiters(t, clients[1-i], c.key, 1) // each layout has its own queues
			all = append(all, c)
		}
	}
	all.finish(t)
	contend(t, clients, spellings)
}

func TestRueidisThatSendsEverythingToReplicasLocksOnTheMasters(t *testing.T) {
	slow(t)
	cluster := redistest.StartClusterWithReplicas(t, noFailover...)
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: cluster.Addrs(), SendToReplicas: func(rueidis.Completed) bool { return true }})
	require.NoError(t, err)
	t.Cleanup(client.Close)
	locks := clientOf(t, lockrueidis.New(client))
	for _, key := range numbered("key", 12) {
		l := lock(t, locks, key)
		assert.EqualValues(t, 1, cluster.MasterOf(key).Admin.Exists(t.Context(), key).Val())
		require.NoError(t, l.Unlock())
	}
}
