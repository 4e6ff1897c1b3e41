package workload

import (
	"context"
	"crypto/rand"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Key returns a key that nothing else on the server uses.
func Key() string { return "bench:" + rand.Text()[:8] }

// turn is what some goroutines got done in the benchmark's time.
type turn struct {
	operations, allocations float64
	elapsed, cpu            time.Duration // the CPU time is this process's
}

func (t turn) rate() float64 { return t.operations / t.elapsed.Seconds() }

// takeTurn has each goroutine repeat step, which reports whether it did an
// operation, until the benchmark's time is up. Then it cancels their context.
//
// Counting the work of one period, rather than timing b.N operations, spares the
// trial runs and gives a slow subject no more time than a fast one.
func takeTurn(ctx context.Context, b *testing.B, goroutines int, step func(ctx context.Context, i int) bool) turn {
	ctx, stop := context.WithCancel(ctx)
	var operations atomic.Int64
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start, cpu := time.Now(), cpuTime()
	for i := range goroutines {
		wg.Go(func() {
			for ctx.Err() == nil {
				if step(ctx, i) {
					operations.Add(1)
				}
			}
		})
	}
	for b.Loop() {
		time.Sleep(20 * time.Millisecond)
	}
	t := turn{operations: float64(operations.Load()), elapsed: time.Since(start), cpu: cpuTime() - cpu}
	runtime.ReadMemStats(&after)
	t.allocations = float64(after.Mallocs - before.Mallocs)
	b.ReportMetric(0, "ns/op")
	return t
}
