package redisstore_test

import (
	"context"
	"maps"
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

// meter is a Conn that measures the scripts of a store.
type meter struct {
	spy
	measuring    sync.Mutex // between reading longestReply and raising it
	longestReply atomic.Int64
	exchanges    atomic.Int64
}

func (m *meter) Send(ctx context.Context, cmds []redisstore.Command) {
	m.exchanges.Add(1)
	m.spy.Send(ctx, cmds)
	m.measuring.Lock()
	defer m.measuring.Unlock()
	for _, cmd := range cmds {
		m.longestReply.Store(max(m.longestReply.Load(), int64(len(cmd.Reply))))
	}
}

// metered returns another client of the same server.
func (g golden) metered() (golden, *meter) {
	m := &meter{spy: spy{rdb: dial(g.t, g.server.Addr)}}
	g.Store = redisstore.New(m, redisstore.WithPrefix("app:"))
	return g, m
}

func TestInspectAndBreakGoThroughManyReadersInPages(t *testing.T) {
	const readers = 3000
	g := startGolden(t)
	g.crowd(readers, "R", job("", "", shared), backend.Granted)
	g, conn := g.metered()

	state := inspect(t, g)
	require.Len(t, state.Holders, readers)
	for i, h := range state.Holders {
		require.EqualValues(t, base+1+i, h.Fence)
	}
	assert.GreaterOrEqual(t, len(conn.commands()), readers/256)

	g.takes(job("LATER", "", shared))
	require.NoError(t, g.Features().Break(t.Context(), backend.BreakRequest{Key: "job", Version: state.Version}))
	assert.GreaterOrEqual(t, len(conn.commands()), readers/256)
	assert.Len(t, inspect(t, g).Holders, 1)
}

func TestWaitersGoesThroughALongQueueInPages(t *testing.T) {
	g := startGolden(t)
	g.takes(job("ALICE", "", exclusive))
	g.crowd(450, "W", waitingAt("HOME", job("", "a\nb", shared)), backend.Busy)
	g.isRefused(waitingAt("HOME", permits("LAST", 5, 2)))
	for limit, want := range map[int]int{1: 1, 200: 200, 401: 401, 1000: 451} {
		waiters, err := g.Features().Waiters(t.Context(), backend.WaitersRequest{Key: "job", Limit: limit})
		require.NoError(t, err)
		require.Len(t, waiters, want)
		assert.Equal(t, backend.Waiter{Mode: shared, Metadata: "a\nb", Waited: waiters[0].Waited}, waiters[0])
		if want == 451 {
			assert.Equal(t, backend.Waiter{Mode: backend.Mode{Permits: 5}, Weight: 2, Waited: waiters[450].Waited}, waiters[450])
		}
	}
}

func TestEveryWaiterGetsAValueWhoseRecordHasLapsed(t *testing.T) {
	const waiters = 600 // more than are named
	g := startGolden(t)
	fence := g.takes(onceValue("ALICE"))
	req := waitingAt("HOME", onceValue(""))
	g.crowd(waiters, "W", req, backend.Busy)
	g.release(backend.ReleaseRequest{Token: "ALICE", Remember: ttl, Value: "a\nb"})
	g.await("all are dismissed", func() bool { return inspect(t, g).Waiters == 0 })
	g.server.Do("DEL", v1Record)

	req.Place.KnownHolder = fence
	for _, res := range g.crowd(waiters, "W", req, backend.Done) {
		require.Equal(t, "a\nb", res.Value)
	}
	fence = g.takes(onceValue("LATE"))
	req.Token, req.Place.KnownHolder = "LATER", fence
	g.isRefused(req)
}

func TestLargeValuesDoNotShareAReply(t *testing.T) {
	g, conn := startGolden(t).metered()
	value := strings.Repeat("\n", 1<<20)
	g.takes(onceValue("ALICE"))
	g.release(backend.ReleaseRequest{Token: "ALICE", Remember: ttl, Value: value})
	for _, res := range g.crowd(8, "W", onceValue(""), backend.Done) {
		require.Len(t, res.Value, len(value))
	}
	assert.Less(t, conn.longestReply.Load(), int64(2<<20))
}

func TestHeavyHoldersAreRenewedInSeveralScripts(t *testing.T) {
	const holders, weight = 8, 4096
	g := startGolden(t)
	reqs := make([]backend.ExtendRequest, holders)
	for i := range reqs {
		token := "HEAVY" + strconv.Itoa(i)
		reqs[i] = backend.ExtendRequest{Key: "job", Token: token, TTL: ttl, Fence: g.takes(permits(token, holders*weight, weight))}
	}
	g, conn := g.metered()
	results := make(chan error, holders)
	g.Features().Batch.Extend(t.Context(), reqs, func(_ int, err error) { results <- err })
	for range holders {
		require.NoError(t, <-results)
	}
	assert.GreaterOrEqual(t, len(conn.commands()), holders)
}

func TestANewcomerBehindAMinimumHoldIsNotGivenALapsedRecord(t *testing.T) {
	g := startGolden(t)
	fence := g.takes(onceValue("RUNNER"))
	waiter, newcomer := waitingAt("HOME", onceValue("WAITER")), waitingAt("HOME", onceValue("NEWCOMER"))
	g.isRefused(waiter)
	g.release(backend.ReleaseRequest{Token: "RUNNER", Remember: ttl, Linger: ttl, Value: "result"})
	g.server.Do("DEL", v1Record)

	newcomer.Place.KnownHolder = fence
	g.isRefused(newcomer)
	assert.Equal(t, "result", acquire(t, g, waiter, backend.Done).Value)
}

func TestALongDeadQueueKeepsNobodyFromAFreeKey(t *testing.T) {
	for name, take := range map[string]func(golden){
		"a caller that does not wait": func(g golden) { g.takes(job("BOB", "", exclusive)) },
		"the same in a batch":         func(g golden) { g.crowd(1, "BOB", job("", "", exclusive), backend.Granted) },
	} {
		t.Run(name, func(t *testing.T) {
			g := startGolden(t)
			g.takes(job("ALICE", "", exclusive))
			g.crowd(3000, "DEAD", waitingAt("HOME", job("", "", exclusive)), backend.Busy)
			g.pass(4 * time.Second)
			g.releases("ALICE")
			take(g)
			assert.NotContains(t, g.keys(), v1Queue)
		})
	}
}

// The dead lapse within 3 s, and a heartbeat comes within another. That leaves a second
// of the five, which is 12 round trips of 80 ms.
func TestTwentyThousandDeadWaitersAreDroppedInAFewRoundTrips(t *testing.T) {
	const dead, clients = 20_000, 100
	g := startGolden(t)
	g.takes(job("ALICE", "", exclusive))
	reqs := make([]backend.AcquireRequest, dead)
	for i := range reqs {
		reqs[i] = waitingAt("DEAD"+strconv.Itoa(i%clients), job("T"+strconv.Itoa(i), "", exclusive))
	}
	acquireBatch(t, g.Store, reqs, backend.Busy)
	g.isRefused(waitingAt("HOME", job("LIVING", "", exclusive)))
	g.kill("HOME")
	nextMessage := g.subscribe()
	g, conn := g.metered()
	g.beat("HOME")
	conn.exchanges.Store(0)
	g.keepPlaces()
	g.releases("ALICE")
	assert.Regexp(t, "^LIVING 1 ", nextMessage())
	assert.LessOrEqual(t, conn.exchanges.Load(), int64(11))
}

func TestFortyThousandReadersBehindAWriterAreAllServed(t *testing.T) {
	const readers = 40_000
	g := startGolden(t)
	g.takes(job("WRITER", "", exclusive))
	g.crowd(readers, "R", waitingAt("HOME", job("", "", shared)), backend.Busy)
	g, conn := g.metered()
	g.beat("HOME")
	g.releases("WRITER")

	served := make(map[string]bool)
	var res backend.HeartbeatResult
	g.await("all have claims", func() bool {
		res = g.beat("HOME", res.Wakes...)
		for _, w := range res.Wakes {
			served[w.Token] = served[w.Token] || w.Claim > 0
		}
		return len(served) == readers
	})
	assert.NotContains(t, slices.Collect(maps.Values(served)), false)
	assert.Greater(t, len(conn.commands()), readers/256, "no script admits them all")
}

func TestARecordDismissesItsWaitersBehindAPlainOne(t *testing.T) {
	const waiters = 1000 // more than one script wakes
	g := startGolden(t)
	g.takes(onceValue("RUNNER"))
	g.isRefused(waitingAt("AWAY", job("FIRST", "", exclusive)))
	g.isRefused(waitingAt("AWAY", job("SECOND", "second", exclusive)))
	g.crowd(waiters, "W", waitingAt("HOME", onceValue("")), backend.Busy)
	g.release(backend.ReleaseRequest{Token: "RUNNER", Remember: ttl, Linger: ttl})

	g.await("all are woken", func() bool { return len(g.beat("HOME").Wakes) == waiters })
	assert.Equal(t, 2, inspect(t, g).Waiters)
}

func TestALowerLimitBesideManyHoldersTakesFewCommands(t *testing.T) {
	g := startGolden(t)
	g.crowd(3000, "WIDE", resizable("", 5000), backend.Granted)
	for _, token := range []string{"NARROW", "ANOTHER"} {
		assert.Less(t, g.cost(func() {
			require.NoError(t, g.extend(token, g.takes(resizable(token, 4000))))
			g.isRefused(job("WRITER", "", exclusive))
			g.releases(token)
		}), 200)
		assert.Equal(t, 5000, inspect(t, g).Permits)
	}
}
