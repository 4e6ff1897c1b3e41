package redisstore_test

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

func TestAClockThatStepsBackKeepsNoDeadWaiterAlive(t *testing.T) {
	g := startGolden(t)
	g.takes(job("ALICE", "", exclusive))
	g.isRefused(waitingAt("HOME", job("DEAD", "", exclusive)))
	g.step(-time.Hour, v1Lock, v1Queue, v1Waiting)

	g.isRefused(waitingAt("HOME", job("BOB", "", exclusive)))
	g.releases("ALICE")
	assert.LessOrEqual(t, inspect(t, g).TTL, 3*time.Second, "the dead waiter's claim")
	g.assertLife(v1Waiting, 150*time.Second)
}

func TestAClockThatStepsBackLeavesASetInOrder(t *testing.T) {
	for name, mode := range map[string]backend.Mode{"shared": shared, "permits": {Permits: 2}} {
		t.Run(name, func(t *testing.T) {
			g := startGolden(t)
			fence := g.takes(job("ALICE", "", mode))
			g.step(-time.Hour, v1Lock)

			g.takes(job("BOB", "", mode))
			require.NoError(t, g.extend("ALICE", fence))
			require.ErrorIs(t, g.extend("STRANGER", 0), backend.ErrLost)
			assert.Len(t, inspect(t, g).Holders, 2)
			g.releases("ALICE")
			g.assertLife(v1Lock, ttl)
			g.releases("BOB")
			g.takes(job("CAROL", "", exclusive))
		})
	}
}

func TestWhatTheFirstReleaseMakesOfAStepIsMended(t *testing.T) {
	g := startGolden(t)
	old := firstRelease{g}
	old.takes("ALICE", -1)
	g.step(-time.Hour, v1Lock)
	old.takes("BOB", -1) // its lease ends before 0 on the set's clock
	old.releases("ALICE")

	g.isRefused(job("CAROL", "", exclusive))
	g.assertLife(v1Lock, ttl)
	old.releases("BOB")
	g.takes(job("CAROL", "", exclusive))
}

func TestBreakFreesWhateverStateOfOursItFinds(t *testing.T) {
	for name, writes := range map[string][][]any{
		"a header alone":           {{"ZADD", v1Lock, 0, "__locker:1"}},
		"an end with no record":    {{"ZADD", v1Lock, -1, "__locker:1", 90000, "tGONE.2"}},
		"a queue that is a string": {{"SET", v1Lock, "locker1:h:ALICE:41:"}, {"SET", v1Queue, "junk"}},
		"a queue with no name":     {{"SET", v1Lock, "locker1:r:ALICE:41:"}, {"ZADD", v1Queue, 1, "junk"}},
		"only damaged waiters":     {{"ZADD", v1Queue, 0, "key:job", 1, "@A", 2, "junk"}, {"ZADD", v1Waiting, -1200000, "h1260000 0 0 0"}},
	} {
		t.Run(name, func(t *testing.T) {
			g := startGolden(t)
			for _, write := range writes {
				g.server.Do(write...)
				g.server.Do("PEXPIRE", write[1], 60000)
			}
			require.NoError(t, g.breaks())
			assert.Equal(t, backend.State{}, inspect(t, g))
			g.takes(job("BOB", "", exclusive))
		})
	}
}

// clockZero returns bounds on when, by the server's clock, the holders' read 0.
func (g golden) clockZero() (earliest, latest time.Time) {
	ctx := g.t.Context()
	var before, after *redis.TimeCmd
	var left *redis.DurationCmd
	_, err := g.server.Admin.TxPipelined(ctx, func(p redis.Pipeliner) error {
		before, left, after = p.Time(ctx), p.PTTL(ctx, v1Lock), p.Time(ctx)
		return nil
	})
	require.NoError(g.t, err)
	members := g.members(v1Lock)
	now := time.Duration(members[len(members)-1].Score)*time.Millisecond - left.Val()
	return before.Val().Add(-now), after.Val().Add(-now)
}

func TestABusyKeysClockKeepsTime(t *testing.T) {
	g := startGolden(t)
	g.takes(permits("DEAD", 100, 1))
	earliest, latest := g.clockZero()

	var wg sync.WaitGroup
	for i := range 64 {
		wg.Go(func() {
			req := permits("T"+strconv.Itoa(i), 100, 1)
			for turn := range 50 {
				req.TTL = time.Hour + time.Duration(turn*64+i)*time.Second // most move the set's expiry
				_, err := g.Acquire(t.Context(), req)
				assert.NoError(t, err)
				assert.NoError(t, g.Release(t.Context(), backend.ReleaseRequest{Key: "job", Token: req.Token}))
			}
		})
	}
	wg.Wait()

	const rounding = 5 * time.Millisecond
	from, to := g.clockZero()
	assert.Less(t, from.Sub(latest), rounding, "it lost time")
	assert.Less(t, earliest.Sub(to), rounding, "it gained time")
}
