package topologies

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
)

// failing is a topology whose master for keys tagged {key} can be replaced.
type failing struct {
	cfg    adapters.Config
	settle func() // waits until the replicas have all that was written
	// failOver returns the servers that hear what the new master publishes.
	failOver func() []*redistest.Server
}

func failingCluster(strike func(master, replica *redistest.Server)) func(*testing.T) failing {
	return func(t *testing.T) failing {
		c := redistest.StartClusterWithReplicas(t)
		master := c.MasterOf("key")
		replica := replicaOf(c, master)
		return failing{atCluster(c), c.Settle, func() []*redistest.Server {
			strike(master, replica)
			for start := time.Now(); c.MasterOf("key") != replica; time.Sleep(poll) {
				require.Less(t, time.Since(start), patience, "the replica did not take over")
			}
			return c.Running()
		}}
	}
}

func failingSentinel(strike func(*redistest.Sentinel)) func(*testing.T) failing {
	return func(t *testing.T) failing {
		s := redistest.StartSentinel(t, 1)
		return failing{atSentinel(s), s.Settle, func() []*redistest.Server {
			strike(s)
			return []*redistest.Server{s.Master()}
		}}
	}
}

var failovers = map[string]func(*testing.T) failing{
	"Cluster master killed":  failingCluster(func(master, _ *redistest.Server) { master.Kill() }),
	"Cluster master frozen":  failingCluster(func(master, _ *redistest.Server) { master.Freeze() }),
	"CLUSTER FAILOVER":       failingCluster(func(_, replica *redistest.Server) { replica.Do("CLUSTER", "FAILOVER") }),
	"Sentinel master killed": failingSentinel(func(s *redistest.Sentinel) { s.Master().Kill() }),
	"Sentinel master frozen": failingSentinel(func(s *redistest.Sentinel) { s.Master().Freeze() }),
	// Until it is demoted the old master takes writes, and they are lost.
	"SENTINEL FAILOVER": failingSentinel(func(s *redistest.Sentinel) { s.Failover(); s.Settle() }),
}

// replicaOf returns a master's replica in a cluster that has not failed over.
func replicaOf(c *redistest.Cluster, master *redistest.Server) *redistest.Server {
	return c.Nodes[len(c.Nodes)/2+slices.Index(c.Nodes, master)]
}

func TestHoldersAndWaitersCarryOnThroughFailover(t *testing.T) {
	slow(t)
	for name, start := range failovers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := start(t)
			all := startContests(t, "{key}", servers.cfg)
			servers.settle()

			survivors := servers.failOver()

			all.renewEventually(t)
			eventually(t, "each waiting client to subscribe again", func(c *assert.CollectT) {
				channels := make(map[string]bool)
				for _, s := range survivors {
					for _, channel := range s.Admin.PubSubChannels(t.Context(), backend.ReservedPrefix+"wake:*").Val() {
						channels[channel] = true
					}
				}
				assert.Len(c, channels, len(adapters.All))
			})
			all.release(t)
			all.served(t)
		})
	}
}

// A client that reads from replicas learns of the new master only after several round trips.
// From far away those take so long that its connections could be taken for silent.
func TestDistantClientsThatReadFromReplicasFollowAPlannedFailover(t *testing.T) {
	slow(t)
	servers := failovers["CLUSTER FAILOVER"](t)
	cfg, proxies := servers.cfg, map[string]*faultproxy.Proxy{}
	for _, addr := range cfg.Cluster {
		proxies[addr] = faultproxy.Start(t, addr)
	}
	cfg.ReplicaReads, cfg.Dialer = true, func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, proxies[addr].Addr)
	}
	var all contests
	for _, a := range adapters.All {
		c := &contest{key: "{key}" + a.Name}
		c.hold(t, open(t, a, cfg), with())
		all = append(all, c)
	}
	servers.settle()
	for _, proxy := range proxies {
		proxy.SetLatency(250 * time.Millisecond)
	}

	servers.failOver()

	all.renewEventually(t)
	all.release(t)
}

// Without WithReplicas a failover can lose a grant. The holder then hears of it
// at its next renewal, and the fence puts its successor ahead.
func TestHolderIsToldOfGrantLostInFailover(t *testing.T) {
	slow(t)
	sentinel := redistest.StartSentinel(t, 1)
	cutOffReplicas(sentinel.Master())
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
// may stay with the old one. Its renewals there must not count, and do not if
// it waits for all the replicas, since the new master was one of them.
func TestReplicasKeepExclusionWhileSentinelHasTwoMasters(t *testing.T) {
	slow(t)
	sentinel := redistest.StartSentinel(t, 1)
	var all contests
	for _, a := range adapters.All {
		// One holder follows the sentinels, and one never does.
		for name, cfg := range map[string]adapters.Config{"following": atSentinel(sentinel), "staying": at(sentinel.Master())} {
			c := &contest{key: a.Name + ":" + name, kind: name}
			c.hold(t, open(t, a, cfg, oneReplica), with(locker.WithTTL(4*time.Second)))
			all = append(all, c)
		}
	}
	sentinel.Settle()

	master := sentinel.Failover()

	waiters := open(t, adapters.GoRedis, at(master))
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

// The old master takes writes for some ten seconds more, and only then becomes
// the new one's second replica.
func TestPlannedSentinelFailoverLosesNoLock(t *testing.T) {
	slow(t)
	const defaultTTL, leastConfirmedTTL = 10 * time.Second, 45 * time.Second
	sentinel := calm(redistest.StartSentinel(t, 2))
	var all contests
	for _, a := range adapters.All {
		plain, confirmed := &contest{key: a.Name}, &contest{key: a.Name + ":confirmed"}
		plain.hold(t, open(t, a, atSentinel(sentinel)), with(locker.WithTTL(defaultTTL)))
		confirmed.hold(t, open(t, a, atSentinel(sentinel), redisstore.WithReplicas(2)), with(locker.WithTTL(leastConfirmedTTL)))
		all = append(all, plain, confirmed)
	}
	sentinel.Settle()

	start := time.Now()
	sentinel.Failover()
	sentinel.Settle()
	t.Logf("the new master had both replicas after %v", time.Since(start))

	all.renewEventually(t)
	all.release(t)
}

func TestGoRedisFollowsSentinelWhileTheApplicationFillsItsPool(t *testing.T) {
	slow(t)
	sentinel := calm(redistest.StartSentinel(t, 1))
	rdb := redis.NewFailoverClient(&redis.FailoverOptions{SentinelAddrs: sentinel.Addrs(), MasterName: sentinel.MasterName, PoolSize: 1})
	defer rdb.Close()
	go func() {
		for t.Context().Err() == nil {
			rdb.BLPop(t.Context(), 0, "jobs")
			time.Sleep(time.Millisecond)
		}
	}()
	old := sentinel.Master()
	eventually(t, "the pool to fill", func(c *assert.CollectT) { assert.Positive(c, stat(t, old, "clients", "blocked_clients:")) })
	l := lock(t, clientOf(t, redisv9.New(rdb)), "key")
	sentinel.Settle()

	// The sentinels take some ten seconds to demote the old master.
	master := sentinel.Failover()
	eventually(t, "a renewal to reach the new master", func(c *assert.CollectT) {
		require.NoError(c, l.Extend(t.Context(), time.Hour))
		assert.Greater(c, master.Admin.PTTL(t.Context(), "key").Val(), longTTL)
	})
	assert.Contains(t, old.Do("INFO", "replication").Val(), "role:master")
}

func TestManualGivesTheRedigoPoolThatTheseTestsUse(t *testing.T) {
	source, err := os.ReadFile("../../internal/testkit/adapters/sentinel.go")
	require.NoError(t, err)
	_, pool, found := strings.Cut(string(source), "word for word.\n\n")
	require.True(t, found)
	assert.Contains(t, manual(t), pool)
}

// A client's own reload of the slots may choose the frozen master, and every other reload
// then waits for that one. The read timeout outlasts the test, so nothing may wait for it.
func TestGoRedisLeavesAFrozenMasterOnceItIsReplaced(t *testing.T) {
	slow(t)
	cluster := redistest.StartClusterWithReplicas(t)
	clients, resumed := make([]*locker.Client, 20), make(chan error, 20)
	var rdbs []*redis.ClusterClient
	for i := range clients {
		rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ReadTimeout: longTTL})
		t.Cleanup(func() { _ = rdb.Close() })
		rdbs, clients[i] = append(rdbs, rdb), clientOf(t, redisv9.New(rdb, redisstore.WithLockDelay(0)))
		require.NoError(t, clients[i].Do(t.Context(), "key", nothing))
	}
	cluster.Settle()

	cluster.MasterOf("key").Freeze()
	for i, locks := range clients {
		go func() { resumed <- locks.Do(t.Context(), fmt.Sprint("{key}", i), nothing) }()
	}
	cluster.MasterOf("key")
	promoted := time.Now()
	for _, rdb := range rdbs {
		rdb.ReloadState(t.Context())
	}

	for range clients {
		require.NoError(t, receive(t, resumed, "a grant by the new master"))
	}
	t.Logf("the last came %v after the promotion", time.Since(promoted))
}

// The counter is put far ahead of the clock, which would otherwise cover for a
// client that used another.
func TestFencesRiseAcrossSentinelClientsThatDoAndDoNotReadFromReplicas(t *testing.T) {
	slow(t)
	sentinel := calm(redistest.StartSentinel(t, 1))
	last := int64(1) << 52
	sentinel.Master().Do("SET", backend.ReservedPrefix+"fence", last)
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: sentinel.Addrs(), MasterName: sentinel.MasterName, RouteRandomly: true})
	t.Cleanup(func() { _ = rdb.Close() })
	plain := open(t, adapters.GoRedis, atSentinel(sentinel))
	for _, locks := range []*locker.Client{plain, clientOf(t, redisv9.New(rdb)), clientOf(t, redisv9.New(rdb, oneReplica)), plain} {
		l := lock(t, locks, "key")
		require.Greater(t, l.Fence(), last)
		last = l.Fence()
		require.NoError(t, l.Unlock())
	}
}
