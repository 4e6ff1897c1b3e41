package workload

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/adapters"
)

// OneCaller locks and unlocks a free key, with a context that has a deadline.
func OneCaller(b *testing.B, s Subject, server adapters.Config) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	cycle(ctx, b, s.Open(b, server), 1)
}

// ManyKeys has 256 goroutines share a client, and each lock and unlock a key of
// its own, with a context that can be cancelled.
func ManyKeys(b *testing.B, s Subject, server adapters.Config) {
	cycle(context.Background(), b, s.Open(b, server), 256)
}

func cycle(ctx context.Context, b *testing.B, lock Lock, goroutines int) {
	warmUp(lock, goroutines)
	keys := numbered(goroutines)
	var failure sync.Once
	t := takeTurn(ctx, b, goroutines, func(ctx context.Context, i int) bool {
		err := lock.cycle(ctx, keys[i])
		if err != nil && ctx.Err() == nil {
			failure.Do(func() { assert.NoError(b, err) })
		}
		return err == nil
	})
	b.ReportMetric(t.rate(), "cycles/s")
	b.ReportMetric(t.allocations/max(t.operations, 1), "allocs/cycle")
	b.ReportMetric(float64(t.cpu.Microseconds())/max(t.operations, 1), "cpu-µs/cycle")
}

func (lock Lock) cycle(ctx context.Context, key string) error {
	unlock, err := lock(ctx, key)
	if err != nil {
		return err
	}
	return unlock()
}

// warmUp opens connections and loads scripts.
func warmUp(lock Lock, goroutines int) {
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	var wg sync.WaitGroup
	for _, key := range numbered(goroutines) {
		wg.Go(func() {
			for range 4 {
				_ = lock.cycle(ctx, key) // a failure that lasts shows in the turn
			}
		})
	}
	wg.Wait()
}

func numbered(n int) []string {
	keys, stem := make([]string, n), Key()
	for i := range keys {
		keys[i] = stem + ":" + strconv.Itoa(i)
	}
	return keys
}

// LockAll measures how long it takes to lock 1,024 free keys, in the round trips
// that one key takes.
func LockAll(b *testing.B, locks *locker.Client) {
	keys := numbered(1024)
	timed := func(keys []string) time.Duration {
		start := time.Now()
		lock, err := locks.LockAll(b.Context(), keys)
		took := time.Since(start)
		require.NoError(b, err)
		require.NoError(b, lock.Unlock())
		return took
	}
	timed(keys) // to open connections and load scripts

	var one, all []time.Duration
	for b.Loop() {
		one, all = append(one, timed(keys[:1])), append(all, timed(keys))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(quantile(all, 0.5), "median-ms")
	b.ReportMetric(quantile(all, 0.5)/quantile(one, 0.5), "trips")
}
