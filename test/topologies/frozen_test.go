package topologies

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestClusterSubscriptionLeavesAFrozenMaster(t *testing.T) {
	slow(t)
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		cluster := redistest.StartCluster(t, noFailover...)
		subscribed := func(s *redistest.Server) bool {
			return len(s.Admin.PubSubChannels(t.Context(), "*:wake:*").Val()) > 0
		}
		locks := open(t, a, atCluster(cluster))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()

		// A holder and a waiter on each master.
		keys, holders, waits := numbered("key", 48), map[*redistest.Server]*locker.Lock{}, map[*redistest.Server]<-chan error{}
		for _, key := range keys {
			if master := cluster.MasterOf(key); holders[master] == nil {
				holders[master] = lock(t, locks, key, locker.WithTTL(time.Hour))
				waits[master] = async(func() error { return locks.Do(ctx, key, nothing) })
				awaitWaiters(t, locks, key, 1)
			}
		}
		eventually(t, "a subscription", func(c *assert.CollectT) { assert.True(c, slices.ContainsFunc(cluster.Nodes, subscribed)) })
		frozen := cluster.Nodes[slices.IndexFunc(cluster.Nodes, subscribed)]
		frozen.Freeze()
		defer frozen.Thaw()

		// Each new connection goes to any node, and so may meet the frozen one again.
		require.Eventually(t, func() bool { return slices.ContainsFunc(cluster.Running(), subscribed) }, 2*time.Minute, 50*time.Millisecond)
		for _, master := range cluster.Running() {
			require.NoError(t, holders[master].Unlock())
			require.NoError(t, receive(t, waits[master], "the hand-off"))
		}
	})
}

func TestCleanUpForAFrozenMasterHoldsUpNoOther(t *testing.T) {
	slow(t)
	const waiters = 5000
	cluster := redistest.StartCluster(t, noFailover...)
	keys := numbered("key", 48)
	frozen := cluster.MasterOf(keys[0])
	healthy := keys[slices.IndexFunc(keys, func(key string) bool { return cluster.MasterOf(key) != frozen })]
	// Nothing times out, so a release that waited for the frozen master's would never be sent.
	locks := clientOf(t, adapters.GoRedis.Open(t, atCluster(cluster)), locker.WithOperationTimeout(longTTL))
	rival := open(t, adapters.Rueidis, atCluster(cluster))
	lock(t, rival, keys[0])
	lock(t, rival, healthy)

	leave := make(map[string]func())
	for key, n := range map[string]int{keys[0]: waiters, healthy: 1} {
		ctx, cancel := context.WithCancel(t.Context())
		var calls sync.WaitGroup
		for range n {
			calls.Go(func() { _ = locks.Do(ctx, key, nothing) })
		}
		leave[key] = func() {
			cancel()
			calls.Wait()
		}
		awaitWaiters(t, rival, key, n)
	}
	frozen.Freeze()
	defer frozen.Thaw()
	leave[keys[0]]()
	leave[healthy]()
	awaitWaiters(t, rival, healthy, 0)
}
