package bench

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

// BenchmarkLockDelay reports how much longer cycles on free keys take with the lock
// delay than without. The two take short turns, so that noise strikes both alike.
func BenchmarkLockDelay(b *testing.B) {
	for _, layout := range []struct {
		name  string
		start func(*testing.B) adapters.Config
	}{
		{"plain", server},
		{"volatile-lru", func(b *testing.B) adapters.Config {
			return adapters.Config{Addr: redistest.Start(b, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru").Addr}
		}},
		{"cluster", func(b *testing.B) adapters.Config { return adapters.Config{Cluster: redistest.StartCluster(b).Addrs()} }},
	} {
		b.Run("server="+layout.name, func(b *testing.B) {
			cfg := layout.start(b)
			for _, a := range adapters.All {
				for _, callers := range []int{1, 256} {
					b.Run("client="+a.Name+"/callers="+strconv.Itoa(callers), func(b *testing.B) { costOfDelay(b, a, cfg, callers) })
				}
			}
		})
	}
}

func costOfDelay(b *testing.B, a adapters.Adapter, cfg adapters.Config, callers int) {
	off, on := locker.New(a.Open(b, cfg, redisstore.WithLockDelay(0))), locker.New(a.Open(b, cfg))
	defer off.Close()
	defer on.Close()
	each := max(8, 200/callers)
	turn := func(locks *locker.Client) time.Duration {
		start := time.Now()
		var wg sync.WaitGroup
		for i := range callers {
			wg.Go(func() {
				key := "lock:bench:" + strconv.Itoa(i)
				for range each {
					assert.NoError(b, locks.Do(b.Context(), key, func(context.Context) error { return nil }))
				}
			})
		}
		wg.Wait()
		return time.Since(start)
	}
	turn(off) // to open connections and load the script
	turn(on)

	var without, with time.Duration
	for b.Loop() {
		without += turn(off)
		with += turn(on) + turn(on)
		without += turn(off)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(2*callers*each*b.N)/with.Seconds(), "cycles/s")
	b.ReportMetric(100*(with.Seconds()/without.Seconds()-1), "%cost")
}
