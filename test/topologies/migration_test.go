package topologies

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestClusterLocksSurviveSlotMigration(t *testing.T) {
	slow(t)
	cluster := redistest.StartCluster(t)
	// There is a subtest for each stage, which goes through all the stages up to that one.
	stages := []struct {
		name  string
		reach func(*redistest.Migration, contests)
	}{
		{"no key has moved", func(*redistest.Migration, contests) {}},
		{"some locks have moved", func(m *redistest.Migration, all contests) { m.Move(all.keys()[2:8]...) }},
		{"all locks but no queues have moved", func(m *redistest.Migration, all contests) { m.Move(all.keys()...) }},
		{"all keys have moved", func(m *redistest.Migration, _ contests) { m.MoveAll() }},
	}
	for last, stage := range stages {
		t.Run("released when "+stage.name, func(t *testing.T) {
			tag := "{" + stage.name + "}"
			all := startContests(t, tag, atCluster(cluster))
			m := cluster.BeginMigration(tag)
			m.To.Do("SCRIPT", "FLUSH")
			for _, stage := range stages[:last+1] {
				stage.reach(m, all)
				all.renew(t)
			}

			all.letGo(t)
			for _, c := range all {
				err := receive(t, c.released, "the release of "+c.key)
				if c.kind == onceKind {
					// The record is a new key, so it has to wait for the slot.
					require.ErrorIs(t, err, locker.ErrUnavailable, c.key)
				} else {
					require.NoError(t, err, c.key)
				}
			}
			m.Finish()
			all.served(t)
		})
	}
	t.Run("released afterwards", func(t *testing.T) {
		all := startContests(t, "{afterwards}", atCluster(cluster))
		cluster.BeginMigration("{afterwards}").Finish()
		all.finish(t)
	})
}

func TestClusterWaitersKeepTheirOrderThroughSlotMigration(t *testing.T) {
	slow(t)
	cluster := redistest.StartCluster(t)
	for name, move := range map[string]func(m *redistest.Migration, key string){
		"no key has moved":    func(*redistest.Migration, string) {},
		"the lock has moved":  func(m *redistest.Migration, key string) { m.Move(key) },
		"all keys have moved": func(m *redistest.Migration, _ string) { m.MoveAll() },
	} {
		t.Run(name, func(t *testing.T) {
			key, store := "{"+name+"}", adapters.GoRedis.Open(t, atCluster(cluster))
			_, err := store.Acquire(t.Context(), backend.AcquireRequest{Key: key, Token: "HOLDER", TTL: longTTL})
			require.NoError(t, err)
			var place backend.AcquireResult
			for _, token := range []string{"FIRST", "SECOND"} {
				place, err = store.Acquire(t.Context(), backend.AcquireRequest{
					Key: key, Token: token, TTL: longTTL, Place: backend.Place{Address: "HOME", Attempt: 1, Beat: 1},
				})
				require.NoError(t, err)
			}
			beat := func(t require.TestingT) (res backend.HeartbeatResult) {
				failure := make(chan error, 1)
				reqs := []backend.HeartbeatRequest{{Address: "HOME", Partition: place.Partition, Beat: 2}}
				store.Features().QueueHeartbeat(context.Background(), reqs, func(_ int, got backend.HeartbeatResult, err error) {
					res = got
					failure <- err
				})
				require.NoError(t, <-failure)
				require.Equal(t, place.Epoch, res.Epoch)
				return res
			}

			m := cluster.BeginMigration(key)
			move(m, key)
			beat(t)
			require.NoError(t, store.Release(t.Context(), backend.ReleaseRequest{Key: key, Token: "HOLDER"}))
			m.Finish()

			set := cluster.MasterOf(key).Admin
			partition := set.Keys(t.Context(), "*:waiting").Val()[0]
			header := set.ZRange(t.Context(), partition, 0, 0).Val()[0]
			var expiry float64
			_, err = fmt.Sscanf(header, "h%f", &expiry)
			require.NoError(t, err)
			now := expiry - float64(set.PTTL(t.Context(), partition).Val().Milliseconds())
			due := set.ZScore(t.Context(), partition, "k"+key).Val()
			// The store may have finished the hand-off in the background since the slot moved.
			if handedOn := set.Exists(t.Context(), key).Val() == 1; !handedOn {
				assert.Less(t, due, now+1000, "the key does not wait for its routine check")
			}
			var wakes []backend.Wake
			eventually(t, "the hand-off", func(c *assert.CollectT) {
				wakes = beat(c).Wakes
				assert.NotEmpty(c, wakes)
			})
			assert.Equal(t, "FIRST", wakes[0].Token)
			cluster.MasterOf(key).Do("FLUSHALL")
		})
	}
}

func TestClusterAcquireWaitsOutSlotMigration(t *testing.T) {
	slow(t)
	cluster := redistest.StartCluster(t)
	for _, a := range adapters.All {
		t.Run(a.Name, func(t *testing.T) {
			locks, key := open(t, a, atCluster(cluster)), "{"+a.Name+"}"
			held := lock(t, locks, key+"held")
			m := cluster.BeginMigration(key)
			for _, moved := range []bool{false, true} {
				if moved {
					m.MoveAll()
				}
				require.ErrorIs(t, try(t, locks, key), locker.ErrUnavailable, "a free key")
				require.ErrorIs(t, try(t, locks, key+"held"), locker.ErrUnavailable, "a held key")
			}
			waiter := async(func() error { return locks.Do(t.Context(), key, nothing) })
			m.Finish()
			require.NoError(t, receive(t, waiter, "the waiter"))
			require.ErrorIs(t, try(t, locks, key+"held"), locker.ErrBusy)
			require.NoError(t, held.Unlock())
		})
	}
}

func TestNoOrphansFromACleanUpDuringSlotMigration(t *testing.T) {
	slow(t)
	cluster := redistest.StartCluster(t)
	for _, a := range adapters.All {
		for _, held := range []bool{true, false} {
			store := a.Open(t, atCluster(cluster))
			req := backend.AcquireRequest{Key: fmt.Sprint(a.Name, held), Token: "T", TTL: time.Hour}
			rival := req
			if !held {
				rival.Token = "R"
			}
			_, err := store.Acquire(t.Context(), rival)
			require.NoError(t, err)

			m := cluster.BeginMigration(req.Key)
			err = store.Release(t.Context(), backend.ReleaseRequest{Key: req.Key, Token: req.Token, Tombstone: true})
			require.Equal(t, held, err == nil, "%s: %v", req.Key, err)
			m.Finish()

			if !held {
				require.ErrorIs(t, err, locker.ErrLost)
				require.NoError(t, store.Release(t.Context(), backend.ReleaseRequest{Key: req.Key, Token: rival.Token}))
			}
			late, err := store.Acquire(t.Context(), req)
			require.NoError(t, err)
			assert.Equal(t, backend.Busy, late.Outcome, req.Key)
		}
	}
}

// The counter is put far ahead of the clock, which would otherwise cover for
// one that was left behind.
func TestClusterFenceCounterMovesWithItsSlot(t *testing.T) {
	slow(t)
	cluster := redistest.StartCluster(t)
	const key, ahead = "key", int64(1) << 52
	var clients []*locker.Client
	for _, a := range adapters.All {
		clients = append(clients, open(t, a, atCluster(cluster)))
	}
	require.NoError(t, try(t, clients[0], key))
	master := cluster.MasterOf(key)
	counters := master.Admin.Keys(t.Context(), "*:fence").Val()
	require.Len(t, counters, 1)
	master.Do("SET", counters[0], ahead)

	last := ahead
	for _, locks := range clients {
		cluster.BeginMigration(key).Finish()
		l := lock(t, locks, key)
		assert.Greater(t, l.Fence(), last)
		last = l.Fence()
		require.NoError(t, l.Unlock())
	}
}
