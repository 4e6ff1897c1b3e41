package redisstore_test

import (
	"context"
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
)

// These tests cover how heartbeats hand out due keys, and how a store advances them.

func TestAWakeUpKeepsEveryByteOfItsKeyWhileKeysAreDue(t *testing.T) {
	g := startGolden(t)
	g.takes(job("ALICE", "", exclusive))
	g.isRefused(waiter("HOME", "BOB"))
	var wakes []backend.Wake
	for i, key := range []string{"a\x00b", " k 1 1 \n{}%s ", strings.Repeat("\xff", 16384)} {
		holder := request(key, "H"+strconv.Itoa(i))
		g.takes(holder)
		g.isRefused(waitingAt("HOME", request(key, "W"+strconv.Itoa(i))))
		g.keepPlaces()
		require.NoError(t, g.Release(t.Context(), backend.ReleaseRequest{Key: key, Token: holder.Token}))
		g.pass(5 * time.Second)

		wakes = g.beat("HOME", wakes...).Wakes
		require.Len(t, wakes, 1)
		assert.Equal(t, key, wakes[0].Key)
	}
}

// contend gives each of n keys a holder and a waiter at HOME. The keys are stem0 and so on.
func (g golden) contend(n int, stem string) {
	holders, waiters := make([]backend.AcquireRequest, n), make([]backend.AcquireRequest, n)
	for i := range n {
		id := strconv.Itoa(i)
		holders[i], waiters[i] = request(stem+id, "H"+id), waitingAt("HOME", request(stem+id, "W"+id))
	}
	acquireBatch(g.t, g.Store, holders, backend.Granted)
	acquireBatch(g.t, g.Store, waiters, backend.Busy)
}

// asksForDueKeys sends a heartbeat, and reports whether the store asked for the keys that
// are due now. It does not while it is still advancing earlier ones.
func (g golden) asksForDueKeys(conn *spy) bool {
	conn.commands()
	g.beat("HOME")
	return slices.ContainsFunc(conn.commands(), func(args []string) bool { return slices.Contains(args, "now") })
}

func TestARoundOfDueKeysEndsIfThePartitionIsLostMeanwhile(t *testing.T) {
	const page = 512
	g := startGolden(t)
	g.contend(page, "key")
	g.pass(100 * time.Second)

	// The new partition's clock starts at a time before that of the round.
	var lose sync.Once
	conn := &spy{rdb: dial(t, g.server.Addr), intercept: func(ctx context.Context, cmd *redisstore.Command) bool {
		if slices.ContainsFunc(cmd.Args, func(arg string) bool { return strings.HasPrefix(arg, "app:key") }) {
			lose.Do(func() { g.server.Admin.Del(ctx, v1Waiting) })
		}
		return false
	}}
	g.Store = redisstore.New(conn, redisstore.WithPrefix("app:"))
	g.beat("HOME")
	g.await("the round ends", func() bool { return g.asksForDueKeys(conn) })
}

func TestACheckThatHangsDoesNotStopAStoreFromAdvancingKeys(t *testing.T) {
	g := startGolden(t)
	g.takes(job("ALICE", "", exclusive))
	g.isRefused(waiter("HOME", "BOB"))
	g.server.Do("DEL", v1Lock)
	g.pass(4 * time.Second)

	// The first check ignores its context, as go-redis does by default.
	var hung atomic.Bool
	g.Store = redisstore.New(&spy{rdb: dial(t, g.server.Addr), intercept: func(_ context.Context, cmd *redisstore.Command) bool {
		if !slices.Contains(cmd.Args, v1Lock) || hung.Swap(true) {
			return false
		}
		<-t.Context().Done()
		cmd.Err = context.Canceled
		return true
	}}, redisstore.WithPrefix("app:"))
	g.await("the key is handed on", func() bool { return len(g.beat("HOME").Wakes) > 0 })
}
