package bench

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/bench/internal/workload"
)

// Waiters arrive in waves, each once the last is in the queue. Their order is
// known only from wave to wave.
const wave = 30

// BenchmarkWaiters has two clients put 30,000 waiters on one key. It reports what
// they cost the store while they wait, and compares the time in which all have a turn
// with that for 3,000.
func BenchmarkWaiters(b *testing.B) {
	onSites(b, func(b *testing.B, s *site) {
		clients := []*locker.Client{s.client(), s.client()}
		few, disorderOfFew := drain(b, clients, scaled(3_000), func() {})
		many, disorder := drain(b, clients, scaled(30_000), func() { b.ReportMetric(s.busy(scaled(5*time.Second)), "busy-%") })
		b.ReportMetric(few.Seconds()*1000, "few-ms")
		b.ReportMetric(many.Seconds()*1000, "many-ms")
		b.ReportMetric(many.Seconds()/few.Seconds(), "growth")
		b.ReportMetric(float64(disorderOfFew+disorder), "out-of-order")
	}, append(everyClient(), onPostgres)...)
}

// drain queues the waiters, calls meanwhile and lets them through. It returns
// how long that took, and how many were served after one of a later wave.
func drain(b *testing.B, clients []*locker.Client, waiters int, meanwhile func()) (time.Duration, int) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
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
