package parity

import (
	"context"
	"errors"
	"flag"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
)

func TestMain(m *testing.M) {
	// The command line is parsed later, and so overrides these.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

func TestMemoryMatchesRedisAsTimePasses(t *testing.T) {
	if testing.Short() {
		t.Skip("miniredis is slow at running the script")
	}
	t.Parallel()
	seen := coverage{}
	rapid.Check(t, func(t *rapid.T) {
		program := programs(fakeTime).Draw(t, "program")
		rapid.SyncTest(t, func(t *rapid.T) {
			m := miniredis.NewMiniRedis()
			defer m.Close()
			m.ClockTTL(true)
			rdb := redis.NewClient(&redis.Options{
				Addr:   "127.0.0.1:0", // never dialled; the default is a name, which go-redis would look up
				Dialer: func(context.Context, string, string) (net.Conn, error) { return m.Dial() },
			})
			defer rdb.Close()
			compare(t, rdb, program, seen, func() time.Duration { return 0 })
		})
	})
	seen.require(t)
}

func TestMemoryMatchesRealRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = rdb.Close() })
	seen := coverage{}
	rapid.Check(t, func(t *rapid.T) {
		program := programs(realTime).Draw(t, "program")
		require.NoError(t, rdb.FlushAll(context.Background()).Err())
		start := time.Now()
		compare(t, rdb, program, seen, func() time.Duration {
			if time.Since(start) > realTimeLimit {
				t.Skip("the machine was so slow that something may have lapsed")
			}
			// Each step may round the time to the millisecond.
			return time.Since(start) + time.Duration(len(program)+1)*ms
		})
	})
	seen.require(t)
}

// compare runs a program on both sides. Their times may differ by slack.
func compare(t *rapid.T, rdb *redis.Client, program []step, seen coverage, slack func() time.Duration) {
	inRedis, closeRedis := open(redisv9.New(rdb), func(address string) {
		channel := backend.ReservedPrefix + "wake:" + address
		require.NoError(t, rdb.Publish(context.Background(), channel, markToken+" 1 0").Err())
	})
	defer closeRedis()
	inMemory, closeMemory := open(memory.New(), nil)
	defer closeMemory()

	for i, st := range program {
		time.Sleep(st.pause)
		a, leftA := inRedis.observe(t, st, slack)
		b, leftB := inMemory.observe(t, st, slack)
		require.Equal(t, a, b, "step %d; Redis is expected and memory actual", i)
		require.InDeltaSlice(t, leftA, leftB, float64(slack()), "time left at step %d: %v in Redis, %v in memory", i, leftA, leftB)
		seen.note(st, a)
	}
}

// coverage counts the situations without which a run would show little.
type coverage map[string]int

func (c coverage) note(st step, o observation) {
	var claims, hints int
	for _, wakes := range o.Wakes {
		for _, w := range wakes {
			if w.Claim > 0 {
				claims++
			} else {
				hints++
			}
		}
	}
	for name, met := range map[string]bool{
		"a grant":               o.Outcome == backend.Granted,
		"a transfer":            st.kind == "a transfer" && o.Err == nil,
		"a downgrade":           st.kind == "a downgrade" && o.Err == nil,
		"a reservation":         st.kind == "a reservation" && o.Err == nil,
		"a value":               o.Value != "",
		"a heavy holder":        slices.ContainsFunc(o.State.Holders, func(h backend.Holder) bool { return h.Weight > 1 }),
		"work that is done":     o.Outcome == backend.Done,
		"a loss":                errors.Is(o.Err, backend.ErrLost),
		"the wrong permits":     errors.Is(o.Err, backend.ErrInvalid),
		"several readers":       o.State.Kind == backend.KindShared && len(o.State.Holders) > 1,
		"several permits":       o.State.Kind == backend.KindPermits && len(o.State.Holders) > 1,
		"a long queue":          o.State.Waiters > 2,
		"a claim":               claims > 0,
		"a hint":                hints > 0,
		"several woken at once": claims+hints > 1,
	} {
		n := c[name]
		if met {
			n++
		}
		c[name] = n
	}
}

func (c coverage) require(t *testing.T) {
	t.Log(c)
	for name, n := range c {
		assert.Positive(t, n, "no program met %s", name)
	}
}
