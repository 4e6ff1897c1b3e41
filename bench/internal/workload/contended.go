package workload

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/adapters"
	"github.com/locker/locker/internal/alarm"
)

// waitLimit bounds each wait for a contended key. A wait that fails counts with
// the time that it took.
const waitLimit = 5 * time.Second

// HotKey has 8 goroutines on each of 4 clients take turns at one key, and hold
// it for a millisecond. An operation is one grant.
func HotKey(b *testing.B, s Subject, server adapters.Config) {
	const clients, each = 4, 8
	var locks [clients]Lock
	for i := range locks {
		locks[i] = s.Open(b, server)
	}
	key := Key()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	var (
		grants, holders, overlaps atomic.Int64
		shares                    [clients * each]float64
		waits                     [clients * each][]time.Duration
		wg                        sync.WaitGroup
	)
	turn := func(i int, hold *alarm.Alarm) {
		ctx, cancel := context.WithTimeout(ctx, waitLimit)
		defer cancel()
		start := time.Now()
		unlock, err := locks[i%clients](ctx, key)
		waits[i] = append(waits[i], time.Since(start))
		if err != nil {
			return
		}
		if holders.Add(1) > 1 && ctx.Err() == nil {
			overlaps.Add(1)
		}
		if err := hold.Sleep(time.Millisecond); err != nil {
			b.Error(err)
		}
		holders.Add(-1)
		shares[i]++
		_ = unlock() // a lock that is left behind shows in the figures
		if grants.Add(1) == int64(b.N) {
			b.StopTimer()
			stop()
		}
	}

	b.ReportAllocs()
	b.ResetTimer()
	for i := range shares {
		wg.Go(func() {
			// With time.Sleep, any traffic during a hold would lengthen it.
			var hold alarm.Alarm
			defer hold.Close()
			for ctx.Err() == nil {
				turn(i, &hold)
			}
		})
	}
	wg.Wait()

	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "grants/s")
	b.ReportMetric(quantile(slices.Concat(waits[:]...), 0.99), "p99-wait-ms")
	b.ReportMetric(quantile(slices.Concat(waits[:]...), 1), "max-wait-ms")
	b.ReportMetric(jain(shares[:]), "jain")
	b.ReportMetric(float64(overlaps.Load()), "overlaps")
}

// HandOff measures the time from the start of an unlock until a waiter on
// another client has the lock.
func HandOff(b *testing.B, s Subject, server adapters.Config) {
	holder, waiter := s.Open(b, server), s.Open(b, server)
	once := func() time.Duration {
		ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
		defer cancel()
		key := Key()
		unlock, err := holder(ctx, key)
		require.NoError(b, err)

		var granted time.Time
		var wg sync.WaitGroup
		wg.Go(func() {
			unlock, err := waiter(ctx, key)
			if granted = time.Now(); err == nil {
				assert.NoError(b, unlock())
			}
		})
		// The waiter settles, and the release comes at no fixed point of a poll.
		time.Sleep(5*time.Millisecond + rand.N(5*time.Millisecond))
		start := time.Now()
		err = unlock()
		wg.Wait()
		require.NoError(b, err)
		return granted.Sub(start)
	}
	once() // to open connections and subscriptions

	var times []time.Duration
	for b.Loop() {
		times = append(times, once())
	}
	b.ReportMetric(0, "ns/op") // mostly the sleep
	b.ReportMetric(quantile(times, 0.5), "median-ms")
}

// quantile is in milliseconds.
func quantile(times []time.Duration, q float64) float64 {
	slices.Sort(times)
	return times[int(q*float64(len(times)-1))].Seconds() * 1000
}

// jain is Jain's fairness index: 1 for equal shares, and 1/n if one has all.
func jain(shares []float64) float64 {
	var sum, squares float64
	for _, x := range shares {
		sum, squares = sum+x, squares+x*x
	}
	return sum * sum / (float64(len(shares)) * squares)
}
