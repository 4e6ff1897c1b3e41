package bench

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/bench/internal/workload"
	"github.com/locker/locker/internal/adapters"
)

func atScale(b *testing.B, work func(*testing.B, *locker.Client)) {
	if !haveRealServer() {
		b.Skip("miniredis is too slow for this: set REDIS_URL or install redis-server")
	}
	cfg := server(b)
	for _, a := range adapters.All {
		b.Run("client="+a.Name, func(b *testing.B) {
			locks := workload.Client(b, a, cfg)
			for b.Loop() {
				work(b, locks)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkHeld holds 100,000 locks, each with its context, for two default TTLs.
func BenchmarkHeld(b *testing.B) {
	atScale(b, func(b *testing.B, locks *locker.Client) {
		held, prefix := make([]*locker.Lock, 100_000), workload.Key()
		heap, goroutines := liveHeap(), runtime.NumGoroutine()
		inParallel(len(held), func(i int) {
			lock, err := locks.Lock(context.Background(), prefix+strconv.Itoa(i))
			if assert.NoError(b, err) {
				held[i] = lock
				lock.Context()
			}
		})
		require.False(b, b.Failed())

		most := 0
		for range 200 {
			time.Sleep(100 * time.Millisecond)
			most = max(most, runtime.NumGoroutine()-goroutines)
		}
		b.ReportMetric(float64(liveHeap()-heap)/float64(len(held)), "heap-B/lock")
		b.ReportMetric(float64(most), "peak-goroutines")

		errs := make([]error, len(held))
		inParallel(len(held), func(i int) { errs[i] = held[i].Unlock() })
		lost := 0
		for _, err := range errs {
			if err != nil {
				lost++
			}
		}
		b.ReportMetric(float64(lost), "lost")
	})
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func inParallel(n int, fn func(i int)) {
	const workers = 256
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			for i := w; i < n; i += workers {
				fn(i)
			}
		})
	}
	wg.Wait()
}

// BenchmarkDrain compares the times for 1,000 and for 10,000 waiters on one key
// to have a turn each.
func BenchmarkDrain(b *testing.B) {
	atScale(b, func(b *testing.B, locks *locker.Client) {
		few, many := drain(b, locks, 1_000), drain(b, locks, 10_000)
		b.ReportMetric(few.Seconds()*1000, "1k-ms")
		b.ReportMetric(many.Seconds()*1000, "10k-ms")
		b.ReportMetric(many.Seconds()/few.Seconds(), "growth")
	})
}

func drain(b *testing.B, locks *locker.Client, waiters int) time.Duration {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	key := workload.Key()
	first, err := locks.Lock(ctx, key)
	require.NoError(b, err)

	var wg sync.WaitGroup
	for range waiters {
		wg.Go(func() { assert.NoError(b, locks.Do(ctx, key, func(context.Context) error { return nil })) })
	}
	require.Eventually(b, func() bool {
		info, err := locks.Inspect(ctx, key)
		return err == nil && info.Waiters == waiters
	}, time.Minute, 10*time.Millisecond)
	// Newcomers ask more often, so let the queue reach its steady state.
	time.Sleep(3 * time.Second)

	start := time.Now()
	require.NoError(b, first.Unlock())
	wg.Wait()
	return time.Since(start)
}
