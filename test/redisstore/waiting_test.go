package redisstore_test

import (
	"context"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
)

// These tests cover what Redis adds to the machine's rules, and what waiting costs it.

// order returns the metadata of the waiters for "job".
func (g golden) order() (names []string) {
	waiters, err := g.Features().Waiters(g.t.Context(), backend.WaitersRequest{Key: "job", Limit: 1000})
	require.NoError(g.t, err)
	for _, w := range waiters {
		names = append(names, w.Metadata)
	}
	return names
}

func waiter(address, token string) backend.AcquireRequest {
	return waitingAt(address, job(token, token, exclusive))
}

// countDue returns how many keys are due within d of the last heartbeat.
func (g golden) countDue(d time.Duration) int64 {
	limit := -g.members(v1Waiting)[0].Score + float64(d.Milliseconds())
	return g.server.Admin.ZCount(g.t.Context(), v1Waiting, "(0", strconv.FormatFloat(limit, 'f', 0, 64)).Val()
}

func TestIdleWaitersCostOneSmallScriptForEachClient(t *testing.T) {
	const clients, waiters = 300, 32
	g := startGolden(t)
	g.takes(job("ALICE", "", exclusive))
	var reqs []backend.AcquireRequest
	var beats []backend.HeartbeatRequest
	for c := range clients {
		address := "C" + strconv.Itoa(c)
		beats = append(beats, backend.HeartbeatRequest{Address: address, Beat: 2})
		for w := range waiters {
			reqs = append(reqs, waiter(address, address+"W"+strconv.Itoa(w)))
		}
	}
	for _, res := range acquireBatch(t, g.Store, reqs, backend.Busy) {
		require.Zero(t, res.Recheck, "a waiter has no need to ask again")
	}
	assert.Less(t, g.cost(func() { g.beats(beats...) }), 6*clients)
	assert.Equal(t, clients*waiters, inspect(t, g).Waiters)
}

func TestIdleKeysAreCheckedCheaplyAndDoNotSlowAFreeOne(t *testing.T) {
	const keys = 10_000
	g := startGolden(t, redisstore.WithLockDelay(0)) // whose look at the server costs more once a second
	cycle := func() {
		g.takes(job("FREE", "", exclusive))
		g.releases("FREE")
	}
	cycle()
	alone := g.cost(cycle)

	reqs := make([]backend.AcquireRequest, keys)
	for _, address := range []string{"", "A", "B", "C"} {
		want := backend.Granted
		for i := range reqs {
			reqs[i] = backend.AcquireRequest{Key: "idle" + strconv.Itoa(i), Token: "T" + address + strconv.Itoa(i), TTL: time.Hour}
			if address != "" {
				reqs[i], want = waitingAt(address, reqs[i]), backend.Busy
			}
		}
		acquireBatch(t, g.Store, reqs, want)
	}
	assert.Equal(t, alone, g.cost(cycle))

	g.pass(4 * time.Second)
	assert.Less(t, g.cost(func() {
		assert.Empty(t, g.beat("A").Wakes)
		g.await("one heartbeat has had every key checked", func() bool { return g.countDue(time.Second) == 0 })
	}), 7*keys)
}

func TestOnlyOneClientAdvancesADueKey(t *testing.T) {
	g := startGolden(t)
	g.takes(job("ALICE", "", exclusive))
	g.isRefused(waiter("HOME", "BOB"))
	g.pass(4 * time.Second)

	// This client is handed the key, and its check of it hangs.
	reached := make(chan struct{})
	slow := g
	slow.Store = redisstore.New(&spy{rdb: dial(t, g.server.Addr), intercept: func(_ context.Context, cmd *redisstore.Command) bool {
		if !slices.Contains(cmd.Args, v1Lock) {
			return false
		}
		close(reached)
		<-t.Context().Done()
		cmd.Err = context.Canceled
		return true
	}}, redisstore.WithPrefix("app:"))
	slow.beat("HOME")
	<-reached

	g.keepPlaces()
	g.beat("AWAY")
	assert.Equal(t, 250*time.Millisecond, g.dueIn())
	g.pass(250 * time.Millisecond)
	g.beat("AWAY")
	g.await("the other client takes over", func() bool { return g.dueIn() >= 4*time.Second })
}

func TestAKeyThatOneUserMayNotTouchIsLeftDueForTheOthers(t *testing.T) {
	g := startGolden(t)
	g.takes(job("ALICE", "", exclusive))
	g.isRefused(waiter("HOME", "BOB"))
	g.server.Do("ACL", "SETUSER", "other", "on", ">secret", "~app:other*", "~app:__locker:*", "allchannels", "+@all")
	other := g
	other.Store = adapters.GoRedis.Open(t, adapters.Config{Addr: g.server.Addr, Username: "other", Password: "secret"}, redisstore.WithPrefix("app:"))
	acquire(t, other, request("other", "CAROL"), backend.Granted)
	acquire(t, other, waitingAt("AWAY", request("other", "DAVE")), backend.Busy)
	g.server.Do("DEL", v1Lock, "app:other")
	g.pass(5 * time.Second)

	other.beat("AWAY")
	g.await("its own key is handed on", func() bool { return slices.Contains(g.keys(), "app:other") })
	g.await("the refused key is due again", func() bool { return g.dueIn() <= 0 })
	g.keepPlaces()
	g.beat("HOME")
	g.await("that is handed on too", func() bool { return slices.Contains(g.keys(), v1Lock) })
}

func TestAKeyThatMayBeFreedUnseenIsDueWithinASecond(t *testing.T) {
	const oldToken = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	for name, take := range map[string]func(golden){
		"a foreign lock":            func(g golden) { g.server.Do("SET", v1Lock, "theirs", "PX", 60000) },
		"data with no expiry":       func(g golden) { g.server.Do("HSET", v1Lock, "a", 1) },
		"an older release's lock":   func(g golden) { g.takes(job(oldToken, "", exclusive)) },
		"an older release's reader": func(g golden) { g.takes(job(oldToken, "", shared)) },
	} {
		t.Run(name, func(t *testing.T) {
			g := startGolden(t)
			take(g)
			for _, token := range []string{"BOB", "CAROL"} {
				g.isRefused(waiter("HOME", token))
				assert.Less(t, g.dueIn(), time.Second)
			}
			g.server.Do("DEL", v1Lock)
			g.pass(time.Second)
			g.beat("HOME")
			g.await("the first waiter has it", func() bool { return slices.Equal(g.order(), []string{"CAROL"}) })
		})
	}
}

func TestEpochChangesWhenAPlaceMayBeGone(t *testing.T) {
	const snapshot = "snapshot:"
	rollBack := func(g golden) {
		for _, key := range []string{v1Queue, v1Waiting} {
			g.server.Do("RENAME", snapshot+key, key)
		}
	}
	for name, test := range map[string]struct {
		lose func(golden)
		want []string // the queue once all have asked again, the last first
	}{
		"the partition is lost": {func(g golden) { g.server.Do("DEL", v1Waiting) }, []string{"BOB", "CAROL"}},
		"another client makes it anew": {func(g golden) {
			g.server.Do("DEL", v1Waiting)
			g.isRefused(waiter("AWAY", "NEW"))
		}, []string{"BOB", "CAROL", "NEW"}},
		"the queue is lost": {func(g golden) {
			g.server.Do("DEL", v1Queue)
			g.pass(4 * time.Second)
		}, []string{"CAROL", "BOB"}},
		"a newcomer makes it anew": {func(g golden) {
			g.server.Do("DEL", v1Queue)
			g.isRefused(waiter("HOME", "NEW"))
		}, []string{"NEW", "CAROL", "BOB"}},
		"the data is rolled back": {rollBack, []string{"BOB", "CAROL"}},
		"requests follow the rollback": {func(g golden) {
			rollBack(g)
			g.isRefused(waiter("AWAY", "NEW"))
			g.isRefused(waiter("HOME", "NEWER"))
		}, []string{"BOB", "NEW", "NEWER", "CAROL"}},
	} {
		t.Run(name, func(t *testing.T) {
			g := startGolden(t, redisstore.WithLockDelay(0))
			g.takes(job("ALICE", "", exclusive))
			epoch := g.isRefused(waiter("HOME", "BOB")).Epoch
			for _, key := range []string{v1Queue, v1Waiting} {
				g.server.Do("COPY", key, snapshot+key)
			}
			require.Equal(t, epoch, g.isRefused(waiter("HOME", "CAROL")).Epoch)
			require.Equal(t, epoch, g.beat("HOME").Epoch)

			test.lose(g)
			g.await("the epoch changes", func() bool { return g.beat("HOME").Epoch != epoch })
			epoch = g.isRefused(waiter("HOME", "CAROL")).Epoch
			assert.Equal(t, epoch, g.isRefused(waiter("HOME", "BOB")).Epoch)
			assert.Equal(t, epoch, g.beat("HOME").Epoch, "it changes once")
			assert.Equal(t, test.want, g.order())
		})
	}
}

func TestARequestThatWasUnderWayDoesNotHideARollback(t *testing.T) {
	g := startGolden(t)
	reached, resume := make(chan struct{}), make(chan struct{})
	g.Store = redisstore.New(&spy{rdb: dial(t, g.server.Addr), intercept: func(_ context.Context, cmd *redisstore.Command) bool {
		if slices.Contains(cmd.Args, "LATE") {
			close(reached)
			<-resume
		}
		return false
	}}, redisstore.WithPrefix("app:"), redisstore.WithLockDelay(0))
	g.takes(job("ALICE", "", exclusive))
	epoch := g.isRefused(waiter("HOME", "BOB")).Epoch
	g.server.Do("COPY", v1Waiting, "snapshot")

	late := make(chan error, 1)
	go func() {
		_, err := g.Acquire(t.Context(), waiter("HOME", "LATE"))
		late <- err
	}()
	<-reached
	g.isRefused(waiter("HOME", "LOST"))
	g.server.Do("RENAME", "snapshot", v1Waiting)
	close(resume)
	require.NoError(t, <-late)
	assert.NotEqual(t, epoch, g.beat("HOME").Epoch)
}

func TestARequestWhoseReplyIsLostDoesNotHideAFailover(t *testing.T) {
	g := startGolden(t)
	replica := g.server.StartReplica()
	reached, resume := make(chan struct{}), make(chan struct{})
	holdBack := sync.OnceFunc(func() {
		close(reached)
		<-resume
	})
	var failedOver atomic.Bool
	promoted := &spy{rdb: dial(t, replica.Addr)}
	g.Store = redisstore.New(&spy{rdb: dial(t, g.server.Addr), intercept: func(ctx context.Context, cmd *redisstore.Command) bool {
		late := slices.Contains(cmd.Args, "LATE")
		if late {
			holdBack()
		}
		if !failedOver.Load() {
			return false
		}
		cmds := []redisstore.Command{*cmd}
		promoted.Send(ctx, cmds)
		if *cmd = cmds[0]; late && strings.Contains(cmd.Reply, "B ") {
			cmd.Reply, cmd.Err = "", io.ErrUnexpectedEOF
		}
		return true
	}}, redisstore.WithPrefix("app:"))
	g.takes(job("ALICE", "", exclusive))
	epoch := g.isRefused(waiter("HOME", "BOB")).Epoch
	g.server.WaitForReplica(replica)
	replica.Promote()

	late := make(chan error, 1)
	go func() {
		_, err := g.Acquire(t.Context(), waiter("HOME", "LATE"))
		late <- err
	}()
	<-reached
	g.isRefused(waiter("HOME", "LOST"))
	failedOver.Store(true)
	close(resume)
	require.ErrorIs(t, <-late, io.ErrUnexpectedEOF)
	require.Equal(t, []string{"BOB", "LATE"}, g.order())
	assert.NotEqual(t, epoch, g.beat("HOME").Epoch)
}

func TestForgottenAddressesDoNotPileUp(t *testing.T) {
	const generations, clients = 6, 100
	g := startGolden(t)
	for generation := range generations {
		for c := range clients {
			g.beat("G" + strconv.Itoa(generation) + "C" + strconv.Itoa(c))
		}
		g.pass(backend.AddressMemory)
	}
	assert.Less(t, len(g.members(v1Waiting)), 2*clients)
}

func TestAWakeUpNamesTheUsersKeyWhateverHooksDo(t *testing.T) {
	g := startGolden(t)
	g.Store = redisstore.New(&spy{rdb: dial(t, g.server.Addr), seesEcho: true, intercept: func(_ context.Context, cmd *redisstore.Command) bool {
		n, _ := strconv.Atoi(cmd.Args[2])
		for i := 3; i < 3+n; i++ {
			cmd.Args[i] = "tenant:" + strings.ToUpper(cmd.Args[i])
		}
		return false
	}}, redisstore.WithPrefix("app:"))
	g.takes(job("ALICE", "", exclusive))
	g.isRefused(waiter("HOME", "BOB"))
	g.server.Do("DEL", "tenant:APP:JOB")
	g.step(4*time.Second, "tenant:"+strings.ToUpper(v1Waiting))

	g.await("the due key is handed on", func() bool { return len(g.beat("HOME").Wakes) > 0 })
	assert.Equal(t, "job", g.beat("HOME").Wakes[0].Key)
}

func TestAClaimThatReplicasMustConfirmIsOnlyAHint(t *testing.T) {
	g := startGolden(t)
	g.takes(job("ALICE", "", exclusive))
	g.isRefused(waiter("HOME", "BOB"))
	g.keepPlaces()
	g.releases("ALICE")
	assert.Positive(t, g.beat("HOME").Wakes[0].Claim)

	g.Store = redisstore.New(&spy{rdb: dial(t, g.server.Addr)}, redisstore.WithPrefix("app:"), redisstore.WithReplicas(1))
	assert.Zero(t, g.beat("HOME").Wakes[0].Claim)
}

func TestAFullServerKeepsItsWaitersAndHandsOn(t *testing.T) {
	g := startGolden(t)
	g.takes(job("ALICE", "", exclusive))
	epoch := g.isRefused(waiter("HOME", "BOB")).Epoch
	g.server.Do("CONFIG", "SET", "maxmemory", 1)

	_, err := g.Acquire(t.Context(), waiter("AWAY", "CAROL"))
	require.ErrorContains(t, err, "OOM")
	g.isRefused(waiter("HOME", "BOB"))
	assert.Equal(t, epoch, g.beat("HOME").Epoch)
	g.server.Do("DEL", v1Lock)
	g.pass(4 * time.Second)
	g.await("the due key is handed on", func() bool { return len(g.beat("HOME").Wakes) > 0 })
}

func TestAHeartbeatForAPartitionThatDoesNotExistIsInvalid(t *testing.T) {
	for partition, opts := range map[int][]redisstore.Option{1: nil, -1: {redisstore.WithSharding()}, 16384: {redisstore.WithSharding()}} {
		failure := make(chan error, 1)
		redisstore.New(&spy{}, opts...).Features().QueueHeartbeat(t.Context(), []backend.HeartbeatRequest{{Address: "HOME", Beat: 1, Partition: partition}},
			func(_ int, _ backend.HeartbeatResult, err error) { failure <- err })
		require.ErrorIs(t, <-failure, backend.ErrInvalid)
	}
}
