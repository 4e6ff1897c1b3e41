package bench

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/bench/internal/workload"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/redistest"
)

// BenchmarkPause holds 100,000 default locks while the server stops for 4.5 s, and
// for as long after it as a lease could still lapse. On PostgreSQL it holds 20,000.
func BenchmarkPause(b *testing.B) {
	pause := func(locks int) func(*testing.B, *site) {
		return func(b *testing.B, s *site) {
			h := hold(b, s.client(), scaled(locks), 256)
			h.wait(2 * time.Second)
			s.freeze()
			h.wait(4500 * time.Millisecond)
			s.thaw()
			h.wait(6 * time.Second)
			h.end()
		}
	}
	onSites(b, pause(100_000), everyClient()...)
	onSites(b, pause(20_000), onPostgres)
}

// BenchmarkFar holds 60,000 default locks, 100 ms from Redis, for longer than
// their TTL.
func BenchmarkFar(b *testing.B) {
	for _, a := range adapters.All {
		b.Run("client="+a.Name, func(b *testing.B) {
			proxy := faultproxy.Start(b, redistest.Start(b).Addr)
			proxy.SetLatency(100 * time.Millisecond)
			for b.Loop() {
				h := hold(b, workload.Client(b, a, adapters.Config{Addr: proxy.Addr}), scaled(60_000), 4096)
				h.wait(12 * time.Second)
				h.end()
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkMillion holds a million locks for their TTL of a minute. It is slow,
// and the client makes little difference, so it uses one.
func BenchmarkMillion(b *testing.B) {
	onSites(b, func(b *testing.B, s *site) {
		h := hold(b, s.client(locker.WithDefaults(locker.WithTTL(time.Minute))), scaled(1_000_000), 256)
		h.wait(time.Minute)
		h.end()
	}, oneRedis)
}

// scaled shrinks a size or a time under -short. A short run only shows that a benchmark
// works.
func scaled[N int | time.Duration](n N) N {
	if testing.Short() {
		return n / 100
	}
	return n
}

// holding is many locks, and what is seen while they are held.
type holding struct {
	b          *testing.B
	locks      []*locker.Lock
	callers    int
	goroutines int // the most that the process had
}

// take takes n locks, spread over the given number of goroutines.
func take(b *testing.B, client *locker.Client, n, callers int) *holding {
	h, stem := &holding{b: b, locks: make([]*locker.Lock, n), callers: callers}, workload.Key()
	h.each(func(i int) (err error) {
		h.locks[i], err = client.Lock(context.Background(), stem+strconv.Itoa(i))
		return err
	})
	return h
}

// hold is take, and reports the locks' memory.
func hold(b *testing.B, client *locker.Client, n, callers int) *holding {
	empty := liveHeap() + float64(n*strconv.IntSize/8) // the slice of locks is not the client's
	h := take(b, client, n, callers)
	b.ReportMetric((liveHeap()-empty)/float64(n), "B/lock")
	for _, lock := range h.locks {
		lock.Context()
	}
	b.ReportMetric((liveHeap()-empty)/float64(n), "context-B/lock")
	return h
}

func (h *holding) wait(d time.Duration) {
	for end := time.Now().Add(scaled(d)); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		h.goroutines = max(h.goroutines, runtime.NumGoroutine())
	}
}

// end unlocks the locks, and reports how they fared.
func (h *holding) end() {
	var lost atomic.Int64
	h.each(func(i int) error {
		err := h.locks[i].Unlock()
		if errors.Is(err, locker.ErrLost) {
			lost.Add(1)
			return nil
		}
		return err
	})
	h.b.ReportMetric(float64(lost.Load()), "lost")
	if h.goroutines > 0 {
		h.b.ReportMetric(float64(h.goroutines), "peak-goroutines")
	}
}

// each requires that fn succeeds for every lock.
func (h *holding) each(fn func(i int) error) {
	errs := make([]error, h.callers)
	var wg sync.WaitGroup
	for caller := range h.callers {
		wg.Go(func() {
			for i := caller; i < len(h.locks) && errs[caller] == nil; i += h.callers {
				errs[caller] = fn(i)
			}
		})
	}
	wg.Wait()
	for _, err := range errs {
		require.NoError(h.b, err)
	}
}

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
