package bench

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/bench/internal/workload"
)

// BenchmarkIdleKeys has one client hold 10,000 keys, each with three waiters. Those
// belong to one other client, or to three. It reports how busy the store is, and how long
// a free key takes, with the waiters and without them.
func BenchmarkIdleKeys(b *testing.B) {
	b.Run("clients=3", func(b *testing.B) { idleKeys(b, 3) })
	if !testing.Short() {
		b.Run("clients=1", func(b *testing.B) { idleKeys(b, 1) })
	}
}

func idleKeys(b *testing.B, clients int) {
	onSites(b, func(b *testing.B, s *site) {
		h, bystander := take(b, s.client(), scaled(10_000), 256), s.client()
		defer h.end()
		alone := freeKeyTime(b, bystander)
		b.ReportMetric(s.busy(scaled(10*time.Second)), "alone-busy-%")

		crowd := newCrowd(s)
		defer crowd.leave()
		for range clients {
			locks := crowd.client()
			for _, lock := range slices.Repeat(h.locks, 3/clients) {
				crowd.join(func() (*locker.Lock, error) { return locks.Lock(b.Context(), lock.Keys()[0]) })
			}
		}
		crowd.settle()
		b.ReportMetric(s.busy(scaled(12*time.Second)), "busy-%")
		beside := freeKeyTime(b, bystander)
		b.ReportMetric(alone.median, "alone-ms")
		b.ReportMetric(beside.median, "beside-ms")
		b.ReportMetric(alone.p99, "alone-p99-ms")
		b.ReportMetric(beside.p99, "beside-p99-ms")
	}, oneRedis, onCluster, onPostgres)
}

// BenchmarkIdleClients has 300 clients each put 32 waiters on one key.
func BenchmarkIdleClients(b *testing.B) {
	onSites(b, func(b *testing.B, s *site) {
		h, crowd := take(b, s.client(), 1, 1), newCrowd(s)
		defer h.end()
		defer crowd.leave()
		for range scaled(300) {
			locks := crowd.client()
			for range 32 {
				crowd.join(func() (*locker.Lock, error) { return locks.Lock(b.Context(), h.locks[0].Keys()[0]) })
			}
			crowd.settle()
		}
		b.ReportMetric(s.busy(scaled(12*time.Second)), "busy-%")
	}, oneRedis, onPostgres)
}

// BenchmarkStandbys has 64 clients each wait for any of 1,024 held keys. It reports what that costs
// the store, the time from an unlock until one of them has the key, and what it costs when all leave.
func BenchmarkStandbys(b *testing.B) {
	onSites(b, func(b *testing.B, s *site) {
		h, crowd := take(b, s.client(), scaled(1024), 256), newCrowd(s)
		defer crowd.leave()
		var keys []string
		for _, lock := range h.locks {
			keys = append(keys, lock.Keys()[0])
		}
		for range max(scaled(64), 2) {
			locks := crowd.client()
			crowd.join(func() (*locker.Lock, error) { return locks.LockAny(b.Context(), keys) })
			crowd.settle()
		}
		b.ReportMetric(s.busy(scaled(12*time.Second)), "busy-%")

		start := time.Now()
		require.NoError(b, h.locks[0].Unlock())
		b.ReportMetric((<-crowd.served).Sub(start).Seconds()*1000, "take-over-ms")
		b.ReportMetric(s.cpuDuring(crowd.leave), "leave-cpu-s")
		h.locks = h.locks[1:]
		h.end()
	}, oneRedis, onPostgres)
}

// BenchmarkLockAny starts as many calls of LockAny at once as there are free keys. It
// reports the time until all have one, and the requests for each call.
func BenchmarkLockAny(b *testing.B) {
	for _, clients := range []int{1, 16} {
		for _, calls := range []int{256, 1024} {
			b.Run("clients="+strconv.Itoa(clients)+"/calls="+strconv.Itoa(calls), func(b *testing.B) {
				if testing.Short() && (clients > 1 || calls > 256) {
					b.Skip("one size shows that it runs")
				}
				onSites(b, func(b *testing.B, s *site) { seat(b, s, clients, calls) }, oneRedis, onPostgres)
			})
		}
	}
}

func seat(b *testing.B, s *site, clients, calls int) {
	var requests atomic.Int64
	fleet := make([]*locker.Client, clients)
	for i := range fleet {
		fleet[i] = s.clientOf(counted{s.open(), &requests})
		require.NoError(b, fleet[i].Do(b.Context(), workload.Key(), func(context.Context) error { return nil })) // to connect
	}
	keys, stem := make([]string, calls), workload.Key()
	for i := range keys {
		keys[i] = stem + strconv.Itoa(i)
	}

	ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
	defer cancel()
	h := &holding{b: b, locks: make([]*locker.Lock, calls), callers: calls}
	start, before := time.Now(), requests.Load()
	h.each(func(i int) (err error) {
		h.locks[i], err = fleet[i%clients].LockAny(ctx, keys)
		return err
	})
	b.ReportMetric(time.Since(start).Seconds()*1000, "seated-ms")
	b.ReportMetric(float64(requests.Load()-before)/float64(calls), "requests/call")
	h.end()
}

// counted counts a backend's acquires and releases.
type counted struct {
	backend.Backend
	requests *atomic.Int64
}

func (c counted) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	c.requests.Add(1)
	return c.Backend.Acquire(ctx, req)
}

func (c counted) Release(ctx context.Context, req backend.ReleaseRequest) error {
	c.requests.Add(1)
	return c.Backend.Release(ctx, req)
}

// times are in milliseconds.
type times struct{ median, p99 float64 }

// freeKeyTime measures TryLock of a free key, over a few seconds.
func freeKeyTime(b *testing.B, locks *locker.Client) times {
	took := make([]float64, scaled(500))
	for i := range took {
		start := time.Now()
		lock, err := locks.TryLock(b.Context(), workload.Key())
		require.NoError(b, err)
		took[i] = time.Since(start).Seconds() * 1000
		require.NoError(b, lock.Unlock())
		time.Sleep(7 * time.Millisecond)
	}
	slices.Sort(took)
	return times{took[len(took)/2], took[len(took)*99/100]}
}
