package workload

import (
	"context"
	"crypto/rand"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker/internal/adapters"
)

// runLimit bounds the waits of a benchmark in which nobody should have to wait.
const runLimit = 5 * time.Minute

// Key returns a key that nothing else on the server uses.
func Key() string { return "bench:" + rand.Text()[:8] }

// OneCaller locks and unlocks a free key, with a context that can be cancelled.
func OneCaller(b *testing.B, s Subject, server adapters.Config) { cycle(b, s.Open(b, server), 1) }

// ManyKeys is OneCaller on 256 goroutines that share a client and have a key
// each.
func ManyKeys(b *testing.B, s Subject, server adapters.Config) { cycle(b, s.Open(b, server), 256) }

func cycle(b *testing.B, lock Lock, goroutines int) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(runLimit, cancel).Stop()

	run := func(cycles int) {
		var begun atomic.Int64
		var wg sync.WaitGroup
		for i := range goroutines {
			key := Key() + ":" + strconv.Itoa(i)
			wg.Go(func() {
				for begun.Add(1) <= int64(cycles) {
					unlock, err := lock(ctx, key)
					if err == nil {
						err = unlock()
					}
					if err != nil {
						assert.NoError(b, err)
						return
					}
				}
			})
		}
		wg.Wait()
	}
	run(4 * goroutines) // to open connections and load scripts

	b.ReportAllocs()
	b.ResetTimer()
	run(b.N)
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "cycles/s")
}
