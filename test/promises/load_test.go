package promises

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/store/batch"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/goroutines"
)

// usualTTL restores the library's default.
var usualTTL = locker.WithTTL(10 * time.Second)

// underLoad runs a test that keeps the cores busy and counts the process's
// goroutines. It uses go-redis, whose pool is the smallest.
func underLoad(t *testing.T, test func(*testing.T, *scene)) {
	slow(t)
	play(t, adapters.GoRedis, test)
}

// holdMany takes n locks of the default TTL, and returns the function that
// unlocks them and requires that all have lasted.
func (s *scene) holdMany(c *locker.Client, n int) (requireKept func()) {
	const callers = 1000
	locks := make([]*locker.Lock, n)
	each := func(fn func(i int) error) {
		require.NoError(s.t, together(callers, func(caller int) (err error) {
			for i := caller; i < n && err == nil; i += callers {
				err = fn(i)
			}
			return err
		}))
	}
	each(func(i int) (err error) {
		locks[i], err = c.Lock(s.t.Context(), "held:"+strconv.Itoa(i), usualTTL)
		return err
	})
	return func() { each(func(i int) error { return locks[i].Unlock() }) }
}

// peakGoroutines waits for d, and returns the most goroutines that it saw.
func peakGoroutines(d time.Duration) (peak int) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		peak = max(peak, goroutines.Count())
	}
	return peak
}

func TestManyLocksOutlastAPauseOfTheServer(t *testing.T) {
	underLoad(t, func(t *testing.T, s *scene) {
		before := goroutines.Count()
		requireKept := s.holdMany(s.fleet(1)[0], 5000)
		time.Sleep(time.Second)
		s.server.Freeze()
		peak := peakGoroutines(4 * time.Second)
		s.server.Thaw()
		peak = max(peak, peakGoroutines(6*time.Second))

		requireKept()
		assert.Less(t, peak-before, 200)
	})
}

func TestManyLocksLastFarFromTheServer(t *testing.T) {
	underLoad(t, func(t *testing.T, s *scene) {
		s.proxy.SetLatency(400 * time.Millisecond)
		requireKept := s.holdMany(s.client(), 5000)
		time.Sleep(10 * time.Second)
		assert.LessOrEqual(t, s.proxy.Open(), 2*batch.MaxSenders, "go-redis has a second pool for pipelines")
		s.proxy.SetLatency(0)
		requireKept()
	})
}

func TestFairAndQuietWithManyWaiters(t *testing.T) {
	const waiters, wave = 2000, 50
	underLoad(t, func(t *testing.T, s *scene) {
		holder := s.hold(s.rival)
		clients := []*locker.Client{s.client(), s.client()}
		var served []int // guarded by the lock, but the race detector cannot know
		var mu sync.Mutex
		var wg sync.WaitGroup
		for i := range waiters {
			wg.Go(func() {
				assert.NoError(t, clients[i%2].Do(t.Context(), key, func(context.Context) error {
					mu.Lock()
					defer mu.Unlock()
					served = append(served, i/wave)
					return nil
				}, locker.WithWait(3*patience)))
			})
			if (i+1)%wave == 0 {
				s.awaitWaiters(i + 1)
			}
		}

		// Let the arrivals end, so that the count is of what it costs only to wait.
		time.Sleep(time.Second)
		before, start := s.commandsRun(), time.Now()
		time.Sleep(3 * time.Second)
		assert.Less(t, float64(s.commandsRun()-before), waiters*time.Since(start).Seconds(), "commands, of which a request takes several")

		require.NoError(t, holder.Unlock())
		wg.Wait()
		assert.Len(t, served, waiters)
		assert.IsNonDecreasing(t, served)
	})
}

// commandsRun counts the server's commands, those of scripts too.
func (s *scene) commandsRun() int {
	s.t.Helper()
	info, err := s.server.Admin.InfoMap(s.t.Context(), "stats").Result()
	require.NoError(s.t, err)
	n, err := strconv.Atoi(info["Stats"]["total_commands_processed"])
	require.NoError(s.t, err)
	return n
}
