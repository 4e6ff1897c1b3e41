package topology

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/adapters"
	"github.com/locker/locker/internal/redistest"
)

// failing is a topology whose master for keys tagged {key} can be replaced.
type failing struct {
	cfg      adapters.Config
	settle   func() // waits until the replicas have all that was written
	failOver func()
}

var failovers = map[string]func(*testing.T) failing{
	"Cluster master killed": func(t *testing.T) failing {
		c := redistest.StartClusterWithReplicas(t)
		return failing{atCluster(c), c.Settle, func() { c.KillMasterOf("key") }}
	},
	"Cluster master frozen": func(t *testing.T) failing {
		c := redistest.StartClusterWithReplicas(t)
		return failing{atCluster(c), c.Settle, func() { c.MasterOf("key").Freeze(); c.Masters() }}
	},
	"CLUSTER FAILOVER": func(t *testing.T) failing {
		c := redistest.StartClusterWithReplicas(t)
		return failing{atCluster(c), c.Settle, func() {
			replica := replicaOf(c, "key")
			replica.Do("CLUSTER", "FAILOVER")
			for start := time.Now(); c.MasterOf("key") != replica; time.Sleep(poll) {
				require.Less(t, time.Since(start), patience, "the replica did not take over")
			}
		}}
	},
	"Sentinel master killed": func(t *testing.T) failing {
		s := redistest.StartSentinel(t, 1)
		return failing{atSentinel(s), s.Settle, func() { s.KillMaster() }}
	},
	"Sentinel master frozen": func(t *testing.T) failing {
		s := redistest.StartSentinel(t, 1)
		return failing{atSentinel(s), s.Settle, func() { s.Master().Freeze(); s.Master() }}
	},
	"SENTINEL FAILOVER": func(t *testing.T) failing {
		s := redistest.StartSentinel(t, 1)
		// Until it is demoted the old master takes writes, and they are lost.
		return failing{atSentinel(s), s.Settle, func() { s.Failover(); s.Settle() }}
	},
}

// replicaOf returns the replica for key in a cluster that has not failed over.
func replicaOf(c *redistest.Cluster, key string) *redistest.Server {
	masters := c.Masters()
	for i, master := range masters {
		if master == c.MasterOf(key) {
			return c.Nodes[len(masters)+i]
		}
	}
	panic("the key has no master")
}

func TestHoldersAndWaitersCarryOnThroughFailover(t *testing.T) {
	t.Parallel()
	for name, start := range failovers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := start(t)
			all := startContests(t, "{key}", servers.cfg)
			servers.settle()

			servers.failOver()

			all.renewEventually(t)
			all.release(t)
			all.served(t)
		})
	}
}

// Without WithReplicas a failover can lose a grant. The holder then hears of it
// at its next renewal, and the fence puts its successor ahead.
func TestHolderIsToldOfGrantLostInFailover(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinel(t, 1)
	master := sentinel.Master()
	// The replica is sent nothing more, and cannot connect again.
	master.Do("ACL", "SETUSER", "default", "-psync", "-sync")
	master.Do("CLIENT", "KILL", "TYPE", "replica")
	var held []*locker.Lock
	for _, a := range adapters.All {
		held = append(held, lock(t, open(t, a, atSentinel(sentinel)), a.Name, locker.WithTTL(15*time.Second)))
	}

	sentinel.KillMaster()

	for i, a := range adapters.All {
		successor := lock(t, open(t, a, atSentinel(sentinel)), a.Name)
		assert.Greater(t, successor.Fence(), held[i].Fence())
		receive(t, held[i].Context().Done(), "the holder to be told")
		require.ErrorIs(t, context.Cause(held[i].Context()), locker.ErrLost)
		require.ErrorIs(t, held[i].Unlock(), locker.ErrLost)
		require.NoError(t, successor.Unlock(), "the old holder must leave its successor alone")
	}
}

// After SENTINEL FAILOVER there are two masters for some seconds, and a client
// may stay with the old one. Its renewals there must not count.
func TestReplicasKeepExclusionWhileSentinelHasTwoMasters(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinel(t, 2)
	confirmed := redisstore.WithReplicas(1)
	var all contests
	for _, a := range adapters.All {
		// One holder follows the sentinels, and one never does.
		for name, cfg := range map[string]adapters.Config{"following": atSentinel(sentinel), "staying": at(sentinel.Master())} {
			c := &contest{key: a.Name + ":" + name, kind: name}
			c.hold(t, open(t, a, cfg, confirmed), with(locker.WithTTL(4*time.Second)))
			all = append(all, c)
		}
	}
	sentinel.Settle()

	master := sentinel.Failover()

	waiters := open(t, adapters.GoRedis, at(master), confirmed)
	for _, c := range all {
		c.wait(t, waiters, with())
	}
	for _, c := range all {
		if c.kind == "staying" {
			receive(t, c.lock.Context().Done(), "the holder of "+c.key+" to be told")
			require.ErrorIs(t, context.Cause(c.lock.Context()), locker.ErrLost)
		}
	}
	for _, c := range all {
		c.letGo()
	}
	all.served(t)
}
