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

	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/alarm"
)

// waitLimit bounds each wait for a contended key. A wait that fails counts with
// the time that it took.
const waitLimit = 5 * time.Second

// clients is how many contend for a key.
const clients = 4

// HotKey has 8 goroutines on each of 4 clients take turns at one key, and hold
// it for a millisecond.
func HotKey(b *testing.B, s Subject, server adapters.Config) {
	contend(b, s, server, 8, time.Millisecond)
}

// FlashSale is HotKey with 64 goroutines on each client, and the given hold.
func FlashSale(hold time.Duration) Work {
	return func(b *testing.B, s Subject, server adapters.Config) { contend(b, s, server, 64, hold) }
}

func contend(b *testing.B, s Subject, server adapters.Config, each int, hold time.Duration) {
	var locks [clients]Lock
	for i := range locks {
		locks[i] = s.Open(b, server)
		warmUp(locks[i], each)
	}
	key := Key()
	var holders, overlaps atomic.Int64
	shares, waits := make([]float64, clients*each), make([][]time.Duration, clients*each)
	// With time.Sleep, any traffic during a hold would lengthen it.
	alarms := make([]alarm.Alarm, clients*each)
	defer func() {
		for i := range alarms {
			alarms[i].Close()
		}
	}()

	t := takeTurn(context.Background(), b, clients*each, func(ctx context.Context, i int) bool {
		ctx, cancel := context.WithTimeout(ctx, waitLimit)
		defer cancel()
		start := time.Now()
		unlock, err := locks[i%clients](ctx, key)
		waits[i] = append(waits[i], time.Since(start))
		if err != nil {
			return false
		}
		if holders.Add(1) > 1 && ctx.Err() == nil {
			overlaps.Add(1)
		}
		if hold > 0 {
			if err := alarms[i].Sleep(hold); err != nil {
				b.Error(err)
			}
		}
		holders.Add(-1)
		shares[i]++
		_ = unlock() // a lock that is left behind shows in the figures
		return true
	})

	byClient := make([]float64, clients)
	for i, share := range shares {
		byClient[i%clients] += share
	}
	all := slices.Concat(waits...)
	b.ReportMetric(t.rate(), "grants/s")
	b.ReportMetric(quantile(all, 0.99), "p99-wait-ms")
	b.ReportMetric(quantile(all, 1), "max-wait-ms")
	b.ReportMetric(jain(shares), "jain")
	b.ReportMetric(jain(byClient), "jain-clients")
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
		// Let the waiter start to wait. The sleep is random so that the release does not
		// always come at the same point between a waiter's polls.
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

// quantile sorts times, and returns their q-quantile in milliseconds.
func quantile(times []time.Duration, q float64) float64 {
	if len(times) == 0 {
		return 0
	}
	slices.Sort(times)
	return times[int(q*float64(len(times)-1))].Seconds() * 1000
}

// jain is Jain's fairness index: 1 for equal shares, and 1/n if one has all.
func jain(shares []float64) float64 {
	var sum, squares float64
	for _, x := range shares {
		sum, squares = sum+x, squares+x*x
	}
	return sum * sum / (float64(len(shares)) * max(squares, 1))
}
