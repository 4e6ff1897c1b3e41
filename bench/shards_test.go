package bench

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/bench/internal/workload"
	"github.com/locker/locker/shards"
)

// BenchmarkShards starts all the workers of a group at once, each with a client and connections
// of its own. Then one more joins, and the first leaves. It reports the time until the shares are
// even again, how many shards moved, and how busy the store is in between.
func BenchmarkShards(b *testing.B) {
	for _, workers := range []int{20, 200} {
		b.Run("shards="+strconv.Itoa(50*workers)+"/workers="+strconv.Itoa(workers), func(b *testing.B) {
			kinds := []siteKind{oneRedis, onCluster, onPostgres}
			if workers > 20 {
				kinds = kinds[:2] // PostgreSQL would need more cores than it can share with the workers
			}
			if testing.Short() {
				if kinds = kinds[:1]; workers > 20 {
					b.Skip("one size shows that it runs")
				}
			}
			onSites(b, func(b *testing.B, s *site) { shareOut(b, s, scaled(50*workers), max(scaled(workers), 2)) }, kinds...)
		})
	}
}

func shareOut(b *testing.B, s *site, count, workers int) {
	g := &shardGroup{b: b, name: workload.Key(), shares: make(map[int]int)}
	for i := range count {
		g.keys = append(g.keys, g.name+":"+strconv.Itoa(i))
	}
	clients := make([]*locker.Client, workers+1)
	for i := range clients {
		clients[i] = s.client()
	}
	ctx, stop := context.WithCancel(b.Context())
	defer g.running.Wait()
	defer stop()

	first, leave := context.WithCancel(ctx)
	defer leave()
	g.measure("start", workers, func() {
		g.join(first, 0, clients[0])
		for i := 1; i < workers; i++ {
			g.join(ctx, i, clients[i])
		}
	})
	b.ReportMetric(s.busy(scaled(12*time.Second)), "busy-%")
	g.measure("join", workers+1, func() { g.join(ctx, workers, clients[workers]) })
	time.Sleep(scaled(5 * time.Second))
	g.measure("leave", workers, leave)
}

// shardGroup counts what the workers of one group serve.
type shardGroup struct {
	b       *testing.B
	name    string
	keys    []string
	running sync.WaitGroup

	mu     sync.Mutex
	shares map[int]int // by worker, unless it has none
	starts int
}

func (g *shardGroup) join(ctx context.Context, worker int, locks *locker.Client) {
	g.running.Go(func() {
		err := shards.Run(ctx, locks, g.name, g.keys, func(ctx context.Context, _ string) error {
			g.count(worker, 1)
			defer g.count(worker, -1)
			<-ctx.Done()
			return nil
		})
		assert.ErrorIs(g.b, err, context.Canceled)
	})
}

func (g *shardGroup) count(worker, change int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.starts += max(change, 0)
	if g.shares[worker] += change; g.shares[worker] == 0 {
		delete(g.shares, worker)
	}
}

// measure makes a change, and waits until the given number of workers serve all the shards
// evenly.
func (g *shardGroup) measure(name string, workers int, change func()) {
	began := time.Now()
	change()
	require.Eventually(g.b, func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		sizes, served := slices.Sorted(maps.Values(g.shares)), 0
		for _, size := range sizes {
			served += size
		}
		if served < len(g.keys) || len(sizes) != workers || sizes[workers-1] > sizes[0]+1 {
			return false
		}
		g.b.ReportMetric(time.Since(began).Seconds(), name+"-s")
		g.b.ReportMetric(float64(g.starts), name+"-moves")
		g.starts = 0
		return true
	}, 2*time.Minute, 10*time.Millisecond)
}
