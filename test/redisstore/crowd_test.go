package redisstore_test

import (
	"context"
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
}

func (m *meter) Send(ctx context.Context, cmds []redisstore.Command) {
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
		assert.Equal(t, backend.Waiter{Mode: shared, Metadata: "a\nb"}, waiters[0])
		if want == 451 {
			assert.Equal(t, backend.Waiter{Mode: backend.Mode{Permits: 5}, Weight: 2}, waiters[450])
		}
	}
}

func TestALongDeadQueueKeepsNobodyFromAFreeKey(t *testing.T) {
	for name, clear := range map[string]func(golden){
		"a caller that does not wait": func(g golden) { g.takes(job("BOB", "", exclusive)) },
		"the same in a batch":         func(g golden) { g.crowd(1, "BOB", job("", "", exclusive), backend.Granted) },
		"Break":                       func(g golden) { require.NoError(g.t, g.breaks()) },
	} {
		t.Run(name, func(t *testing.T) {
			g := startGolden(t)
			g.takes(job("ALICE", "", exclusive))
			g.crowd(1000, "DEAD", waitingAt("HOME", job("", "", exclusive)), backend.Busy)
			g.lapsePlaces()
			g.releases("ALICE")
			clear(g)
			assert.NotContains(t, g.keys(), v1Queue)
		})
	}
}

func TestAReleaseThatEndsAPauseKeepsTheOrder(t *testing.T) {
	g := startGolden(t)
	nextMessage := g.subscribe()
	g.takes(job("ALICE", "", exclusive))
	first := waitingAt("HOME", job("FIRST", "", exclusive))
	g.isRefused(first)
	others := waitingAt("HOME", job("", "", exclusive))
	before := g.crowd(100, "W", others, backend.Busy)
	g.lapsePlaces()

	g.releases("ALICE")
	assert.Equal(t, "FIRST 1 0", nextMessage())
	g.takes(first)
	for i, res := range g.crowd(100, "W", others, backend.Busy) {
		assert.Equal(t, before[i].Position, res.Position)
	}
}

func TestParkedWaitersOfALivingClientKeepTheirTurn(t *testing.T) {
	const parked = 300 // for each of two clients: more than one script moves
	for name, mode := range map[string]backend.Mode{"shared": shared, "permits": {Permits: 1000}} {
		t.Run(name, func(t *testing.T) {
			g := startGolden(t)
			g.takes(job("ALICE", "", exclusive))
			a, b := waitingAt("A", job("A", "", mode)), waitingAt("B", job("B", "", mode))
			g.isRefused(a)
			g.isRefused(b)
			g.crowd(parked, "A", a, backend.Busy)
			g.crowd(10, "DEAD", waitingAt("DEAD", job("", "", mode)), backend.Busy)
			g.crowd(parked, "B", b, backend.Busy)
			writer := waitingAt("C", job("WRITER", "", exclusive))
			g.isRefused(writer)
			g.lapsePlaces()
			for _, living := range []backend.AcquireRequest{writer, a, b} {
				g.isRefused(living)
			}

			g.releases("ALICE")
			g.takes(a) // B is vouched for by the script before
			g.takes(a)
			state := inspect(t, g)
			assert.Len(t, state.Holders, 2+2*parked)
			assert.Equal(t, 1, state.Waiters)
			for _, claim := range state.Holders[1:] {
				require.LessOrEqual(t, claim.TTL, 3*time.Second)
			}
		})
	}
}

func TestAKeepAliveIsSmallWhateverTheMetadata(t *testing.T) {
	g, conn := startGolden(t).metered()
	big := strings.Repeat("m", 4096)
	fence := g.takes(job("ALICE", big, exclusive))
	req := waitingAt("HOME", job("BOB", big+"b", exclusive))
	req.Place.Purpose, req.Place.KnownHolder = backend.KeepAlive, fence
	conn.commands()

	position := g.isRefused(req).Position
	assert.Len(t, conn.commands(), 2, "it had no place, so it goes again in full")
	assert.Equal(t, position, g.isRefused(req).Position)
	sent := conn.commands()
	require.Len(t, sent, 1)
	assert.Less(t, len(strings.Join(sent[0], "")), 400)
	assert.Less(t, conn.longestReply.Load(), int64(100))

	g.crowd(1, "CAROL", req, backend.Busy)
	g.releases("ALICE")
	g.takes(req)
	assert.Equal(t, req.Metadata, inspect(t, g).Holders[0].Metadata)
	g.releases("BOB")
	req.Token = "CAROL0"
	g.takes(req)
	assert.Equal(t, req.Metadata, inspect(t, g).Holders[0].Metadata)
}

func TestEveryWaiterGetsAValueWhoseRecordHasLapsed(t *testing.T) {
	const waiters = 600 // more than are named
	g := startGolden(t)
	fence := g.takes(onceValue("ALICE"))
	req := waitingAt("HOME", onceValue(""))
	g.crowd(waiters, "W", req, backend.Busy)
	g.release(backend.ReleaseRequest{Token: "ALICE", Remember: ttl, Value: "a\nb"})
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

func TestAWeightHasALimit(t *testing.T) {
	g := startGolden(t)
	g.takes(permits("ALICE", 10000, 4096))
	_, err := g.Acquire(t.Context(), permits("BOB", 10000, 4097))
	require.ErrorIs(t, err, backend.ErrInvalid)
	require.ErrorContains(t, err, strconv.Itoa(4096))
	g.releases("ALICE")
	assert.Equal(t, []string{v1Counter}, g.keys())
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

func TestTheLeastLimitIsNotSoughtAgainAndAgain(t *testing.T) {
	g := startGolden(t)
	g.crowd(300, "WIDE", resizable("", 2000), backend.Granted)
	fence := g.takes(resizable("NARROW", 1000))
	require.NoError(t, g.extend("NARROW", fence))

	g.server.Do("CONFIG", "RESETSTAT")
	require.NoError(t, g.extend("NARROW", fence))
	stats, err := g.server.Admin.Info(t.Context(), "commandstats").Result()
	require.NoError(t, err)
	assert.Regexp(t, `cmdstat_zscore:calls=\d\d?,`, stats)

	g.releases("NARROW")
	assert.Equal(t, 2000, inspect(t, g).Permits)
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
