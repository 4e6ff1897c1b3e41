package topologies

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

var (
	oneReplica = redisstore.WithReplicas(1)
	// unhurried is an operation timeout that is long enough for a WAIT to time out and
	// answer.
	unhurried = locker.WithOperationTimeout(10 * time.Second)
)

// pair is the master and the replica of the keys tagged {key}. On a Cluster the
// other masters' replicas stay well, so a WAIT sent to one of those would pass.
type pair struct {
	cfg             adapters.Config
	master, replica *redistest.Server
}

func TestReplicasOfASingleMaster(t *testing.T) {
	slow(t)
	master := redistest.Start(t)
	pair{at(master), master, master.StartReplica()}.test(t)
}

func TestReplicasOnCluster(t *testing.T) {
	slow(t)
	c := redistest.StartClusterWithReplicas(t, noFailover...)
	pair{atCluster(c), c.MasterOf("key"), replicaOf(c, c.MasterOf("key"))}.test(t)
}

// test runs checks in turn. Each may freeze the replica, and the last kills it.
func (p pair) test(t *testing.T) {
	for _, check := range []struct {
		name string
		run  func(*testing.T, pair)
	}{
		{"ConfirmEveryKindOfLock", confirmEveryKindOfLock},
		{"MustConfirmHandOff", mustConfirmHandOff},
		{"UnconfirmedRenewalOnlyLeavesTheDeadline", unconfirmedRenewalOnlyLeavesTheDeadline},
		{"NeverFailReleaseButOnceWaitsForThem", neverFailReleaseButOnceWaitsForThem},
		{"MustConfirmResume", mustConfirmResume},
		{"UnconfirmedGrantIsRolledBack", unconfirmedGrantIsRolledBack},
	} {
		p.replica.Thaw()
		p.master.Do("FLUSHALL")
		p.master.WaitForReplica(p.replica)
		t.Run(check.name, func(t *testing.T) { check.run(t, p) })
	}
}

func confirmEveryKindOfLock(t *testing.T, p pair) {
	startContests(t, "key", p.cfg, oneReplica).finish(t)
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		locks := open(t, a, p.cfg, oneReplica)
		contend(t, []*locker.Client{locks, locks}, numbered(t.Name(), 64))
	})
}

func unconfirmedGrantIsRolledBack(t *testing.T, p pair) {
	// A new Cluster client may ask the frozen replica for the layout.
	clients := make(map[string]*locker.Client)
	for _, a := range adapters.All {
		clients[a.Name] = clientOf(t, a.Open(t, p.cfg, oneReplica), unhurried)
		require.NoError(t, try(t, clients[a.Name], "{key}"))
	}
	refused := func(t *testing.T) {
		eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
			key := "{key}" + t.Name()
			for _, mode := range []locker.LockOption{locker.Exclusive(), locker.Shared()} {
				_, err := clients[a.Name].TryLock(t.Context(), key, mode)
				require.ErrorIs(t, err, locker.ErrUnavailable)
				require.ErrorContains(t, err, "0 of 1 replicas")
				awaitGone(t, p.master, key)
			}
		})
	}
	p.replica.Freeze()
	t.Run("replica frozen", refused)
	p.replica.Kill()
	t.Run("replica stopped", refused)
}

func TestReplicasMustAllConfirm(t *testing.T) {
	slow(t)
	master := redistest.Start(t)
	master.StartReplica()
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		err := try(t, clientOf(t, a.Open(t, at(master), redisstore.WithReplicas(2)), unhurried), a.Name)
		require.ErrorIs(t, err, locker.ErrUnavailable)
		require.ErrorContains(t, err, "1 of 2 replicas")
	})
}

func mustConfirmHandOff(t *testing.T, p pair) {
	var all contests
	for _, a := range adapters.All {
		holders, c := open(t, a, p.cfg, oneReplica), &contest{key: "{key}" + a.Name}
		c.hold(t, holders, with())
		c.wait(t, open(t, a, p.cfg, oneReplica), with())
		awaitWaiters(t, holders, c.key, 1)
		all = append(all, c)
	}

	p.replica.Freeze()
	all.release(t)

	// Each waiter is handed its key, fails to confirm it, and gives it back.
	for _, c := range all {
		awaitGone(t, p.master, c.key)
		require.Empty(t, c.served, "%s was granted unconfirmed", c.key)
	}
	p.replica.Thaw()
	all.served(t)
}

func unconfirmedRenewalOnlyLeavesTheDeadline(t *testing.T, p pair) {
	const shortTTL = 6 * time.Second
	var short, long contests
	for _, a := range adapters.All {
		locks := open(t, a, p.cfg, oneReplica)
		s, l := &contest{key: "{key}short" + a.Name}, &contest{key: "{key}long" + a.Name}
		s.hold(t, locks, with(locker.WithTTL(shortTTL)))
		l.hold(t, locks, with())
		short, long = append(short, s), append(long, l)
	}

	p.replica.Freeze()
	append(short, long...).atOnce(func(c *contest) {
		assert.Error(t, c.lock.Extend(t.Context(), 2*longTTL), c.key)
	})

	for _, c := range short {
		receive(t, c.lock.Context().Done(), "the holder of "+c.key+" to be told")
		require.ErrorIs(t, context.Cause(c.lock.Context()), locker.ErrLost)
		require.Greater(t, p.master.Admin.PTTL(t.Context(), c.key).Val(), longTTL, "the master did extend it")
	}
	long.atOnce(func(c *contest) {
		assert.ErrorIs(t, c.lock.Extend(t.Context(), longTTL), locker.ErrUnavailable, c.key)
	})
	p.replica.Thaw()
	long.renewEventually(t)
	long.release(t)
}

func neverFailReleaseButOnceWaitsForThem(t *testing.T, p pair) {
	all := startContests(t, "{key}", p.cfg, oneReplica)

	p.replica.Freeze()
	all.letGo(t)

	for _, c := range all {
		err := receive(t, c.released, "the release of "+c.key)
		if c.kind == onceKind {
			require.ErrorIs(t, err, locker.ErrUnavailable, c.key)
		} else {
			require.NoError(t, err, c.key)
		}
	}
	p.replica.Thaw()
	all.served(t)
}

func mustConfirmResume(t *testing.T, p pair) {
	tickets := make(map[*locker.Client]string)
	for _, a := range adapters.All {
		locks := open(t, a, p.cfg, oneReplica)
		ticket, err := lock(t, locks, "{key}"+a.Name).Detach(t.Context(), longTTL)
		require.NoError(t, err)
		tickets[locks] = ticket
	}
	p.replica.Freeze()
	var wg sync.WaitGroup
	for locks, ticket := range tickets {
		wg.Go(func() {
			_, err := locks.Resume(t.Context(), ticket, locker.WithWait(0))
			assert.ErrorIs(t, err, locker.ErrUnavailable)
		})
	}
	wg.Wait()
}

// cutOffReplicas sends the replicas nothing more. After reconnect they come
// back by themselves, which takes them up to a second.
func cutOffReplicas(master *redistest.Server) (reconnect func()) {
	master.Do("ACL", "SETUSER", "default", "-psync", "-sync")
	master.Do("CLIENT", "KILL", "TYPE", "replica")
	return func() { master.Do("ACL", "SETUSER", "default", "+psync") }
}

// The replica lags, so a grant that had not waited for it would be lost.
func TestReplicasFailoverGivesNoSecondHolder(t *testing.T) {
	slow(t)
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		master := redistest.Start(t)
		replica, locks := master.StartReplica(), open(t, a, at(master), oneReplica)
		ran, err := locks.Once(t.Context(), "job", longTTL, nothing)
		require.NoError(t, err)
		require.True(t, ran)

		reconnect := cutOffReplicas(master)
		var held *locker.Lock
		granted := async(func() (err error) {
			held, err = locks.Lock(t.Context(), "key")
			return err
		})
		eventually(t, "the master to grant the key", func(c *assert.CollectT) {
			assert.EqualValues(c, 1, master.Admin.Exists(t.Context(), "key").Val())
		})
		reconnect()
		require.NoError(t, receive(t, granted, "the grant"))
		defer held.Unlock()
		master.Kill()
		replica.Promote()

		others := open(t, a, at(replica))
		var busy *locker.BusyError
		require.ErrorAs(t, try(t, others, "key"), &busy)
		assert.Equal(t, held.Fence(), busy.Holder.Fence)
		ran, err = others.Once(t.Context(), "job", longTTL, nothing)
		require.NoError(t, err)
		assert.False(t, ran)
	})
}

func TestReplicasClusterFailoverGivesNoSecondHolder(t *testing.T) {
	slow(t)
	cluster := redistest.StartClusterWithReplicas(t)
	old := cluster.MasterOf("key")
	all := startContests(t, "{key}", atCluster(cluster), oneReplica)

	cluster.KillMasterOf("key")

	others := open(t, adapters.GoRedis, atCluster(cluster))
	for _, c := range all {
		require.ErrorIs(t, try(t, others, c.key), locker.ErrBusy, c.key)
	}
	old.Restart() // the new master needs a replica too
	cluster.Settle()
	all.renewEventually(t)
	all.release(t)
	all.served(t)
}

// A client that follows a redirection with the script alone leaves its WAIT on
// the old master, whose replica has nothing to confirm and says yes.
func TestReplicasOfTheNewMasterConfirmAfterSlotMoves(t *testing.T) {
	slow(t)
	cluster := redistest.StartClusterWithReplicas(t, noFailover...)
	var clients []*locker.Client
	var all contests
	for _, a := range adapters.All {
		locks, c := open(t, a, atCluster(cluster), oneReplica), &contest{key: "{key}" + a.Name}
		c.hold(t, open(t, a, atCluster(cluster), oneReplica), with())
		require.NoError(t, try(t, locks, "{key}")) // it learns where the slot is now
		clients, all = append(clients, locks), append(all, c)
	}
	unconfirmed := func(c *contest) {
		assert.ErrorIs(t, c.lock.Extend(t.Context(), longTTL), locker.ErrUnavailable, c.key)
	}

	m := cluster.BeginMigration("key")
	all.renew(t)
	m.MoveAll()
	replica := replicaOf(cluster, m.To)
	replica.Freeze()
	all.atOnce(unconfirmed)
	replica.Thaw() // Valkey moves a slot only once the replicas know
	m.Finish()
	replica.Freeze()
	all.atOnce(unconfirmed)
	for _, locks := range clients {
		require.ErrorIs(t, try(t, locks, "{key}"), locker.ErrUnavailable)
		awaitGone(t, m.To, "{key}")
	}

	replica.Thaw()
	all.renewEventually(t)
	all.release(t)
	for _, locks := range clients {
		require.NoError(t, locks.Do(t.Context(), "{key}", nothing))
	}
}
