package topologies

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/quorum"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/redistest"
)

// endless is a lock delay that outlasts any test.
var endless = redisstore.WithLockDelay(time.Hour)

// A dataLoss is a fault that makes a store forget a lease. Its strike calls hold at the
// moment when that lease should be granted.
type dataLoss struct {
	cfg    adapters.Config
	cause  backend.DelayCause
	strike func(hold func())
}

func restartEmpty(t *testing.T, args ...string) dataLoss {
	server := redistest.Start(t, args...)
	return dataLoss{at(server), backend.CauseRestart, func(hold func()) {
		hold()
		server.Restart()
	}}
}

func restartFromSnapshot(t *testing.T, args ...string) dataLoss {
	server := redistest.Start(t, args...)
	return dataLoss{at(server), backend.CauseRestart, func(hold func()) {
		require.NoError(t, try(t, open(t, adapters.GoRedis, at(server)), "earlier"))
		server.Do("SAVE")
		hold()
		server.RestartFromSnapshot()
	}}
}

// moveAddress has the address lead to next once the master is dead.
func moveAddress(t *testing.T, master *redistest.Server, next func() *redistest.Server) dataLoss {
	address := faultproxy.Start(t, master.Addr)
	return dataLoss{adapters.Config{Addr: address.Addr}, backend.CauseFailover, func(hold func()) {
		cutOffReplicas(master)
		hold()
		master.Kill()
		address.Retarget(next().Addr)
	}}
}

func promoteLateReplica(t *testing.T, args ...string) dataLoss {
	master := redistest.Start(t, args...)
	replica := master.StartReplica(args...)
	return moveAddress(t, master, func() *redistest.Server {
		replica.Promote()
		return replica
	})
}

// noInfo is the ACL of a user who may do anything but call INFO.
var noInfo = []string{"--user", "app", "on", ">secret", "~*", "&*", "+@all", "-info"}

func withoutInfo(start func(*testing.T, ...string) dataLoss) func(*testing.T, ...string) dataLoss {
	return func(t *testing.T, _ ...string) dataLoss {
		l := start(t, noInfo...)
		l.cfg.Username, l.cfg.Password, l.cause = "app", "secret", backend.CauseRestart
		return l
	}
}

var dataLosses = map[string]func(*testing.T, ...string) dataLoss{
	"an empty restart":                        restartEmpty,
	"a restart from a snapshot":               restartFromSnapshot,
	"a late replica":                          promoteLateReplica,
	"an empty restart, no INFO":               withoutInfo(restartEmpty),
	"a snapshot, no INFO":                     withoutInfo(restartFromSnapshot),
	"a late replica, no INFO":                 withoutInfo(promoteLateReplica),
	"an address moves to a server":            replaceServer,
	"a demoted master is slow to synchronize": demoteMaster,
	"a master of a Cluster restarts": func(t *testing.T, _ ...string) dataLoss {
		cluster := redistest.StartCluster(t, noFailover...)
		return dataLoss{atCluster(cluster), backend.CauseRestart, func(hold func()) {
			hold()
			cluster.MasterOf("job").Restart()
		}}
	},
	"a Cluster loses a slot's first grant": func(t *testing.T, _ ...string) dataLoss {
		cluster := redistest.StartClusterWithReplicas(t)
		return dataLoss{atCluster(cluster), backend.CauseFailover, func(hold func()) {
			cutOffReplicas(cluster.MasterOf("job"))
			hold()
			cluster.KillMasterOf("job")
		}}
	},
}

func replaceServer(t *testing.T, _ ...string) dataLoss {
	spare := redistest.Start(t)
	spare.AwaitUptime(5 * time.Second)
	return moveAddress(t, redistest.Start(t), func() *redistest.Server { return spare })
}

// demoteMaster moves a name, and leaves the old master its connections and its old
// replication ID.
func demoteMaster(t *testing.T, _ ...string) dataLoss {
	old := redistest.Start(t)
	next := old.StartReplica()
	cfg, moveName := atName(old)
	return dataLoss{cfg, backend.CauseFailover, func(hold func()) {
		cutOffReplicas(old)
		hold()
		next.Promote()
		cutOffReplicas(next)
		old.ReplicaOf(next.Addr)
		moveName(next)
	}}
}

// requireToldFirst has rival wait for the key of held, whose holder must have been
// told by then.
func requireToldFirst(t *testing.T, rival *locker.Client, held *locker.Lock) {
	t.Helper()
	next := lock(t, rival, held.Keys()[0])
	require.ErrorIs(t, context.Cause(held.Context()), locker.ErrLost, "two holders")
	assert.Greater(t, next.Fence(), held.Fence())
}

// awaitDelay returns the delay that a call meets once the store can be reached.
func awaitDelay(t *testing.T, call func() error) locker.DelayError {
	t.Helper()
	var delay *locker.DelayError
	eventually(t, "a lock delay", func(c *assert.CollectT) {
		err := call()
		if !errors.Is(err, locker.ErrUnavailable) {
			t.Errorf("the call returned %v before any lock delay", err)
		}
		require.ErrorAs(c, err, &delay)
	})
	return *delay
}

// The holders never renew, so only their heartbeats can tell them.
func TestLockDelayLetsNoSecondHolderIn(t *testing.T) {
	for name, start := range dataLosses {
		t.Run(name, func(t *testing.T) {
			slow(t)
			l := start(t)
			var holders, rivals []*locker.Client
			for _, a := range adapters.All {
				holders, rivals = append(holders, open(t, a, l.cfg)), append(rivals, open(t, a, l.cfg))
			}
			var held []*locker.Lock
			l.strike(func() {
				for i := range adapters.All {
					key := "{job}" + strconv.Itoa(i)
					held = append(held, lock(t, holders[i], key, locker.WithoutRenewal()))
					require.NoError(t, try(t, rivals[i], key+" beside"))
				}
			})

			delay := awaitDelay(t, func() error { return try(t, rivals[0], "{job}free") })
			assert.Equal(t, l.cause, delay.Cause)
			assert.LessOrEqual(t, delay.Left, 10*time.Second)
			// A client that has never seen the store has only what the others recorded.
			requireToldFirst(t, open(t, adapters.GoRedis, l.cfg), held[0])
			for i := 1; i < len(held); i++ {
				requireToldFirst(t, rivals[i], held[i])
			}
		})
	}
}

func TestWithoutTheLockDelayThereIsASecondHolder(t *testing.T) {
	t.Parallel()
	l, off := restartEmpty(t), redisstore.WithLockDelay(0)
	var held *locker.Lock
	l.strike(func() { held = lock(t, open(t, adapters.GoRedis, l.cfg, off), "job") })
	require.NoError(t, try(t, open(t, adapters.GoRedis, l.cfg, off), "job"))
	assert.NoError(t, held.Context().Err())
}

// The holder cannot be told, so its lease must run out before the next grant.
func TestLockDelayOutlastsAHolderThatIsCutOff(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	proxy := faultproxy.Start(t, server.Addr)
	rival := open(t, adapters.GoRedis, at(server))
	require.NoError(t, try(t, rival, "earlier"))
	held := lock(t, open(t, adapters.Redigo, adapters.Config{Addr: proxy.Addr}), "job", locker.WithTTL(10*time.Second))
	proxy.Down()
	server.Restart()
	requireToldFirst(t, rival, held)
}

func TestAHolderIsToldOfAMasterThatItsSlotMovedTo(t *testing.T) {
	slow(t)
	cluster := redistest.StartCluster(t, noFailover...)
	holder, rival := open(t, adapters.GoRedis, atCluster(cluster)), open(t, adapters.Rueidis, atCluster(cluster))
	held := lock(t, holder, "job")
	// The holder's last request to that master is for a slot that stays there.
	other := "other"
	for cluster.MasterOf(other) != cluster.MasterOf("job") {
		other += "+"
	}
	require.NoError(t, try(t, holder, other))
	migration := cluster.BeginMigration("job")
	migration.Finish()
	require.ErrorIs(t, try(t, rival, "job"), locker.ErrBusy)
	migration.To.Restart()
	requireToldFirst(t, rival, held)
}

// The server cannot be reached until the delay since its start is over.
func TestLockDelayGivesHoldersTimeAfterALongOutage(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	proxy, short := faultproxy.Start(t, server.Addr), redisstore.WithLockDelay(4*time.Second)
	cfg := adapters.Config{Addr: proxy.Addr}
	held, rival := lock(t, open(t, adapters.Redigo, cfg, short), "job"), open(t, adapters.Redigo, cfg, short)
	require.ErrorIs(t, try(t, rival, "job"), locker.ErrBusy)
	proxy.Down()
	server.Restart()
	server.AwaitUptime(6 * time.Second)
	require.ErrorIs(t, try(t, rival, "job"), locker.ErrUnavailable)
	proxy.Up()
	requireToldFirst(t, rival, held)
}

// The lease survives without its last extension, and must not lapse under its holder.
func TestALeaseThatSurvivesGetsBackAnExtensionThatWasLost(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	held := lock(t, open(t, adapters.GoRedis, at(server)), "job", locker.WithoutRenewal())
	server.Do("SAVE")
	require.NoError(t, held.Extend(t.Context(), time.Hour))
	server.RestartFromSnapshot()
	eventually(t, "the extension", func(c *assert.CollectT) {
		assert.InDelta(c, time.Hour, server.Admin.PTTL(t.Context(), "job").Val(), float64(patience))
	})
	require.NoError(t, context.Cause(held.Context()))
}

func TestLockDelayOnAQuorumWithABareMajority(t *testing.T) {
	slow(t)
	servers := []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}
	client := func(addrs ...string) *locker.Client {
		var nodes []backend.Backend
		for _, addr := range addrs {
			nodes = append(nodes, adapters.GoRedis.Open(t, adapters.Config{Addr: addr}))
		}
		majority, err := quorum.New(nodes)
		require.NoError(t, err)
		return clientOf(t, majority)
	}
	all := []string{servers[0].Addr, servers[1].Addr, servers[2].Addr}
	unreachable := faultproxy.Start(t, servers[2].Addr)
	unreachable.Down()
	held := lock(t, client(all[0], all[1], unreachable.Addr), "job")
	servers[0].Restart()

	// A vote that the delayed node splits is only a busy key, so nobody waits for it.
	rival := client(all...)
	require.ErrorIs(t, try(t, rival, "job"), locker.ErrBusy)
	require.NoError(t, try(t, rival, "free"))
	// With another node silent, the delay is what keeps a free key from a majority.
	silent := faultproxy.Start(t, all[2])
	silent.Silence()
	brief, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err := client(all[0], all[1], silent.Addr).TryLock(brief, "also free")
	require.NotErrorIs(t, err, locker.ErrBusy)
	silent.Unsilence()
	requireToldFirst(t, rival, held)

	// With all three, a holder repairs the node at once, whatever the delay there.
	whole := lock(t, client(all...), "whole")
	for _, s := range servers {
		eventually(t, "the grant", func(c *assert.CollectT) { assert.EqualValues(c, 1, s.Admin.Exists(t.Context(), "whole").Val()) })
	}
	servers[1].Restart()
	eventually(t, "a repair", func(c *assert.CollectT) {
		assert.EqualValues(c, 1, servers[1].Admin.Exists(t.Context(), "whole").Val())
	})
	assert.NoError(t, context.Cause(whole.Context()))
}

// durable servers lose nothing in a restart, and no client can know that.
var durable = []string{"--appendonly", "yes", "--appendfsync", "always"}

func TestLockDelayHoldsBackEveryNewGrantAndNothingElse(t *testing.T) {
	slow(t)
	ctx, server := t.Context(), redistest.Start(t, durable...)

	locks := open(t, adapters.GoRedis, at(server), endless)
	held := map[string]*locker.Lock{}
	for _, key := range []string{"released", "broken", "downgraded", "detached"} {
		held[key] = lock(t, locks, key)
	}
	lock(t, locks, "read", locker.Shared())
	lock(t, locks, "limited", locker.WithPermits(2))
	_, err := locks.Once(ctx, "done", time.Hour, nothing)
	require.NoError(t, err)
	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var waiters []<-chan error
	for _, key := range []string{"released", "broken", "downgraded"} {
		waiters = append(waiters, async(func() error { return locks.Do(waiting, key, nothing, locker.Shared()) }))
		awaitWaiters(t, locks, key, 1)
	}

	server.Restart()
	awaitDelay(t, func() error { return try(t, locks, "free") })
	now := locker.WithWait(0)
	for name, call := range map[string]func() error{
		"a reader": func() error { return locks.Do(ctx, "read", nothing, locker.Shared(), now) },
		"a permit": func() error { return locks.Do(ctx, "limited", nothing, locker.WithPermits(2), now) },
		"LockAll":  func() error { _, err := locks.LockAll(ctx, []string{"a", "b"}, now); return err },
		"LockAny":  func() error { _, err := locks.LockAny(ctx, []string{"a", "b"}, now); return err },
		"Once":     func() error { _, err := locks.Once(ctx, "undone", time.Hour, nothing, now); return err },
	} {
		require.ErrorContains(t, call(), "lock delay: the server restarted", name)
	}

	require.ErrorIs(t, try(t, locks, "released"), locker.ErrBusy)
	ran, err := locks.Once(ctx, "done", time.Hour, nothing, now)
	require.NoError(t, err)
	assert.False(t, ran)
	require.NoError(t, held["released"].Extend(ctx, time.Hour))
	ticket, err := held["detached"].Detach(ctx, time.Hour)
	require.NoError(t, err)
	resumed, err := locks.Resume(ctx, ticket)
	require.NoError(t, err)
	require.NoError(t, resumed.Unlock())

	require.NoError(t, held["released"].Unlock())
	require.NoError(t, locks.Break(ctx, "broken"))
	require.NoError(t, held["downgraded"].Downgrade(ctx))
	for key, holders := range map[string]int{"released": 0, "broken": 0, "downgraded": 1} {
		info, err := locks.Inspect(ctx, key)
		require.NoError(t, err)
		assert.Len(t, info.Holders, holders, "%s was handed off", key)
		assert.Equal(t, 1, info.Waiters, key)
	}
	giveUp()
	for _, waiter := range waiters {
		require.ErrorIs(t, receive(t, waiter, "a waiter"), context.Canceled)
	}
}

func TestAWaiterTakesNoClaimFromAClientWithAShorterDelay(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	careful := open(t, adapters.GoRedis, at(server), endless)
	require.NoError(t, try(t, careful, "earlier"))
	server.Restart()
	awaitDelay(t, func() error { return try(t, careful, "free") })

	hasty := open(t, adapters.Redigo, at(server), redisstore.WithLockDelay(0))
	held := lock(t, hasty, "job")
	waiter := async(func() error {
		return careful.Do(t.Context(), "job", nothing, locker.WithTTL(10*time.Second), locker.WithWait(5*time.Second))
	})
	awaitWaiters(t, hasty, "job", 1)
	require.NoError(t, held.Unlock())
	require.ErrorContains(t, receive(t, waiter, "the waiter"), "lock delay")
}

func TestWaitersKeepTheirOrderThroughALockDelay(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	first := open(t, adapters.GoRedis, at(server))
	require.NoError(t, try(t, first, "earlier"))
	server.Restart()
	awaitDelay(t, func() error { return try(t, first, "job") })

	served := make(chan int, len(adapters.All))
	for i, a := range adapters.All {
		locks := open(t, a, at(server))
		go func() {
			assert.NoError(t, locks.Do(t.Context(), "job", func(context.Context) error { served <- i; return nil }))
		}()
		awaitWaiters(t, first, "job", i+1)
	}
	for i := range adapters.All {
		assert.Equal(t, i, receive(t, served, "a grant"))
	}
	awaitGone(t, server, "job")
}

// delays returns a client, and a function that gives the causes that it has met.
func delays(t *testing.T, cfg adapters.Config, opts ...redisstore.Option) (*locker.Client, func() []backend.DelayCause) {
	causes := make(chan backend.DelayCause, 100)
	locks := clientOf(t, adapters.GoRedis.Open(t, cfg, opts...), locker.WithHook(func(_ context.Context, e locker.Event) {
		var delay *locker.DelayError
		if e.Kind == locker.EventDelay && assert.ErrorAs(t, e.Err, &delay) {
			causes <- delay.Cause
		}
	}))
	return locks, func() (met []backend.DelayCause) {
		for len(causes) > 0 {
			met = append(met, <-causes)
		}
		return met
	}
}

func TestAFirstCallWaitsOutTheLockDelay(t *testing.T) {
	t.Run("on a new server", func(t *testing.T) {
		slow(t)
		server := redistest.StartYoung(t)
		locks, met := delays(t, at(server), endless)
		require.NoError(t, try(t, locks, "job"))
		assert.Subset(t, []backend.DelayCause{backend.CauseStartup}, met())
		assert.GreaterOrEqual(t, stat(t, server, "server", "uptime_in_seconds:"), 3)
	})
	t.Run("after a failover that nobody saw", func(t *testing.T) {
		slow(t)
		l := promoteLateReplica(t)
		l.strike(func() {})
		locks, met := delays(t, l.cfg)
		require.NoError(t, try(t, locks, "job"))
		assert.Equal(t, []backend.DelayCause{backend.CauseFailover}, met())

		locks, met = delays(t, l.cfg)
		require.NoError(t, try(t, locks, "job"))
		assert.Empty(t, met(), "the first client has recorded it")
	})
	t.Run("in any slot of a Cluster", func(t *testing.T) {
		slow(t)
		cluster := redistest.StartClusterWithReplicas(t)
		master := cluster.KillMasterOf("job")
		require.NoError(t, try(t, open(t, adapters.GoRedis, adapters.Config{Cluster: []string{master.Addr}}), "job"))
		for i := range 10 {
			locks, met := delays(t, adapters.Config{Cluster: []string{master.Addr}})
			require.NoError(t, try(t, locks, "job"+strconv.Itoa(i)))
			assert.Empty(t, met())
		}
	})
}

func TestOrdinaryLifeMeetsNoLockDelay(t *testing.T) {
	for name, event := range map[string]func(*redistest.Server){
		"SCRIPT FLUSH":    func(s *redistest.Server) { s.Do("SCRIPT", "FLUSH") },
		"cut connections": func(s *redistest.Server) { s.Do("CLIENT", "KILL", "TYPE", "normal") },
		"a first replica": func(s *redistest.Server) { s.StartReplica() }, // which changes the replication ID
		"a restart long ago": func(s *redistest.Server) {
			s.Restart()
			s.AwaitUptime(12 * time.Second) // in whole seconds, so both readings may be one off
		},
	} {
		t.Run(name, func(t *testing.T) {
			slow(t)
			server := redistest.Start(t, durable...)
			locks, met := delays(t, at(server))
			held := lock(t, locks, "held")
			event(server)
			require.NoError(t, try(t, locks, "job"))
			require.NoError(t, held.Unlock())
			assert.Empty(t, met())
		})
	}
	t.Run("a reshard", func(t *testing.T) {
		slow(t)
		cluster := redistest.StartCluster(t, noFailover...)
		locks, met := delays(t, atCluster(cluster))
		held := lock(t, locks, "{job}held")
		cluster.BeginMigration("job").Finish()
		require.NoError(t, try(t, locks, "job"))
		require.NoError(t, held.Unlock())
		assert.Empty(t, met())
	})
	t.Run("a failover with WithReplicas", func(t *testing.T) {
		slow(t)
		l := promoteLateReplica(t)
		l.strike(func() {})
		locks, met := delays(t, l.cfg, redisstore.WithReplicas(1))
		require.ErrorContains(t, try(t, locks, "job"), "0 of 1 replicas")
		assert.Empty(t, met())
	})
}

func TestAHolderSendsEachServerOneHeartbeatThatWritesNothing(t *testing.T) {
	slow(t)
	cluster := redistest.StartCluster(t, noFailover...)
	store := adapters.GoRedis.Open(t, atCluster(cluster))
	locks := clientOf(t, store)
	for i := range 100 {
		require.NoError(t, try(t, locks, fmt.Sprint("job", i)))
	}
	require.NoError(t, locks.Close())
	counts := func(name, section string) (all []int) {
		for _, master := range cluster.Masters() {
			all = append(all, stat(t, master, section, name))
		}
		return all
	}
	scripts, writes := counts("cmdstat_evalsha:calls=", "commandstats"), counts("rdb_changes_since_last_save:", "persistence")

	require.NoError(t, store.Features().Heartbeat(t.Context(), func(changes uint64) { assert.EqualValues(t, 2, changes, "one for each further master") }))
	assert.Equal(t, []int{scripts[0] + 1, scripts[1] + 1, scripts[2] + 1}, counts("cmdstat_evalsha:calls=", "commandstats"))
	assert.Equal(t, writes, counts("rdb_changes_since_last_save:", "persistence"))
}

func TestANegativeLockDelayIsInvalid(t *testing.T) {
	locks := open(t, adapters.GoRedis, adapters.Config{Addr: redistest.Mini(t).Addr()}, redisstore.WithLockDelay(-time.Second))
	require.ErrorIs(t, try(t, locks, "job"), locker.ErrInvalid)
}
