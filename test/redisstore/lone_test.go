package redisstore_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
)

// These tests are of lua/lone.lua, which a golden store's counter would keep from granting.

// startLone returns a store that has met its server, whose counter is behind the clock.
func startLone(t *testing.T, opts ...redisstore.Option) golden {
	g := startGolden(t, opts...)
	g.server.Do("DEL", v1Counter)
	acquire(t, g, job("BOB", "", exclusive), backend.Granted)
	g.release(backend.ReleaseRequest{Token: "BOB"})
	return g
}

func TestALoneLockWritesWhatABatchWould(t *testing.T) {
	for name, opts := range map[string][]redisstore.Option{"with the delay": nil, "without": {redisstore.WithLockDelay(0)}} {
		t.Run(name, func(t *testing.T) {
			g := startLone(t, opts...)
			// Once a second, the delay sends a request the long way.
			g.await("a cycle has run without the short cuts", func() bool {
				g.server.Do("CONFIG", "RESETSTAT")
				before := g.server.Admin.Time(t.Context()).Val()
				fence := acquire(t, g, job("ALICE", "host: a\n1%", exclusive), backend.Granted).Fence
				assert.WithinRange(t, time.UnixMicro(fence), before, g.server.Admin.Time(t.Context()).Val())
				g.assertString(v1Lock, fmt.Sprintf("locker1:h:ALICE:%d:host: a\n1%%", fence), ttl)
				assert.Equal(t, strconv.FormatInt(fence, 10), g.server.Do("GET", v1Counter).Val())

				g.release(backend.ReleaseRequest{Token: "ALICE"})
				assert.Equal(t, []string{v1Counter}, g.keys())
				return !strings.Contains(g.server.Admin.Info(t.Context(), "commandstats").Val(), "mget")
			})
		})
	}
}

func TestALoneLockLeavesWhatIsUnusualToTheRest(t *testing.T) {
	for name, c := range map[string]struct {
		setUp []any
		fence int64  // or 0 for a busy key
		err   string // in place of either
	}{
		"a counter ahead of the clock": {setUp: []any{"SET", v1Counter, base}, fence: base + 1},
		"a counter of another type":    {setUp: []any{"EVAL", "redis.call('DEL', KEYS[1]) return redis.call('LPUSH', KEYS[1], 1)", 1, v1Counter}, err: "WRONGTYPE"},
		"a tombstone":                  {setUp: []any{"SET", v1Tombstone, ""}},
		"a foreign key":                {setUp: []any{"LPUSH", v1Lock, "x"}},
		"a full server":                {setUp: []any{"CONFIG", "SET", "maxmemory", 1}, err: "OOM"},
	} {
		t.Run(name, func(t *testing.T) {
			g := startLone(t)
			require.NoError(t, g.server.Do(c.setUp...).Err())
			res, err := g.Acquire(t.Context(), job("ALICE", "", exclusive))
			if c.err != "" {
				require.ErrorContains(t, err, c.err)
				assert.NotContains(t, g.keys(), v1Lock)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, c.fence != 0, res.Outcome == backend.Granted)
			assert.Equal(t, c.fence, res.Fence)
		})
	}
}

func TestALoneLockIsNotGrantedByAServerThatHasRestarted(t *testing.T) {
	g := startLone(t)
	g.server.Restart()
	// The first request may meet the closed connection. The others find the server listed as closed.
	var delayed int
	for range 4 {
		res, err := g.Acquire(t.Context(), job("ALICE", "", exclusive))
		if err == nil && assert.NotNil(t, res.Delay) {
			delayed++
		}
	}
	assert.GreaterOrEqual(t, delayed, 2)
	assert.NotContains(t, g.keys(), v1Lock)
}

func TestALoneLockTriesADeniedTIMEOnce(t *testing.T) {
	g := startLone(t)
	require.NoError(t, g.server.Do("ACL", "SETUSER", "default", "-time").Err())
	acquire(t, g, job("ALICE", "", exclusive), backend.Granted)
	denials := g.server.Admin.ACLLog(t.Context(), 10).Val()
	require.Len(t, denials, 1)
	assert.EqualValues(t, 1, denials[0].Count)
}

func TestALoneLockWorksInTheFirstSecondOfAFakeClock(t *testing.T) {
	server := redistest.Mini(t)
	server.SetTime(time.Unix(0, 5000))
	store := redisv9.New(dial(t, server.Addr()), redisstore.WithLockDelay(0))
	fence := acquire(t, store, request("job", "T"), backend.Granted).Fence
	assert.NoError(t, store.Extend(t.Context(), backend.ExtendRequest{Key: "job", Token: "T", TTL: ttl, Fence: fence}))
}

func TestALoneUnlockFreesOnlyItsOwnLock(t *testing.T) {
	g := startLone(t)
	acquire(t, g, job("ALICE", "", exclusive), backend.Granted)
	require.ErrorIs(t, g.Release(t.Context(), backend.ReleaseRequest{Key: "job", Token: "ALI"}), backend.ErrLost)
	assert.Contains(t, g.keys(), v1Lock)
}

func TestRequestsThatComeTogetherKeepTheirOwnTerms(t *testing.T) {
	g := startLone(t)
	var wg sync.WaitGroup
	for i := range 200 {
		wg.Go(func() {
			req := backend.AcquireRequest{Key: strconv.Itoa(i), Token: "T", TTL: ttl << (i / 2 % 2), Metadata: strconv.Itoa(i / 4 % 3)}
			if res, err := g.Acquire(t.Context(), req); assert.NoError(t, err) {
				g.assertString("app:"+req.Key, fmt.Sprintf("locker1:h:T:%d:%s", res.Fence, req.Metadata), req.TTL)
			}
		})
	}
	wg.Wait()
}
