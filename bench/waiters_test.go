package bench

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/bench/internal/workload"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

// Waiters arrive in waves, each once the last is in the queue. Their order is
// known only from wave to wave.
const wave = 30

// BenchmarkWaiters has two clients put 30,000 waiters on one key. It reports what
// they cost Redis while they wait, and compares the time in which all have a turn
// with that for 3,000.
func BenchmarkWaiters(b *testing.B) {
	atScale(b, adapters.All, func(b *testing.B, a adapters.Adapter, server *redistest.Server) {
		cfg := adapters.Config{Addr: server.Addr}
		clients := []*locker.Client{workload.Client(b, a, cfg), workload.Client(b, a, cfg)}
		// Long enough for places that are not kept up to lapse.
		settle := func() { time.Sleep(scaled(3500 * time.Millisecond)) }

		few, disorderOfFew := drain(b, clients, scaled(3_000), settle)
		many, disorder := drain(b, clients, scaled(30_000), func() {
			settle()
			start, before := time.Now(), cpuSeconds(b, server)
			time.Sleep(scaled(3 * time.Second))
			b.ReportMetric(100*(cpuSeconds(b, server)-before)/time.Since(start).Seconds(), "redis-busy-%")
		})
		b.ReportMetric(few.Seconds()*1000, "few-ms")
		b.ReportMetric(many.Seconds()*1000, "many-ms")
		b.ReportMetric(many.Seconds()/few.Seconds(), "growth")
		b.ReportMetric(float64(disorderOfFew+disorder), "out-of-order")
	})
}

// drain queues the waiters, calls meanwhile and lets them through. It returns
// how long that took, and how many were served after one of a later wave.
func drain(b *testing.B, clients []*locker.Client, waiters int, meanwhile func()) (time.Duration, int) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	key := workload.Key()
	first, err := clients[0].Lock(ctx, key)
	require.NoError(b, err)

	var mu sync.Mutex
	var latest, disorder int
	var failure sync.Once
	for i := range waiters {
		wg.Go(func() {
			err := clients[i%len(clients)].Do(ctx, key, func(context.Context) error {
				mu.Lock()
				defer mu.Unlock()
				if latest = max(latest, i/wave); i/wave < latest {
					disorder++
				}
				return nil
			})
			if err != nil {
				failure.Do(func() { assert.NoError(b, err) })
			}
		})
		for queued := 0; (i+1)%wave == 0 && queued <= i; {
			info, err := clients[0].Inspect(ctx, key)
			require.NoError(b, err)
			queued = info.Waiters
		}
	}
	meanwhile()

	start := time.Now()
	require.NoError(b, first.Unlock())
	wg.Wait()
	return time.Since(start), disorder
}

// cpuSeconds returns the time for which the server has run.
func cpuSeconds(b *testing.B, server *redistest.Server) (total float64) {
	info, err := server.Admin.InfoMap(b.Context(), "cpu").Result()
	require.NoError(b, err)
	for _, name := range []string{"used_cpu_sys", "used_cpu_user"} {
		seconds, err := strconv.ParseFloat(info["CPU"][name], 64)
		require.NoError(b, err)
		total += seconds
	}
	return total
}
