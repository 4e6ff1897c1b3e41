package sqlstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/testproc"
)

// A cycle locks a free key and unlocks it.
type cycle func(ctx context.Context, key string) error

// ours is the whole library, with its default options.
func (s *site) ours() cycle {
	a := s.app()
	return func(ctx context.Context, key string) error {
		lock, err := a.Lock(ctx, key)
		if err != nil {
			return err
		}
		return lock.Unlock()
	}
}

// insertAndDelete is the lock that a team writes for itself, with prepared statements on a pool
// of 16. SQLite is faster with one connection, so there it has one.
func (s *site) insertAndDelete() cycle {
	s.exec("CREATE TABLE plain_locks (name VARCHAR(191) PRIMARY KEY, token CHAR(26) NOT NULL, expires BIGINT NOT NULL)")
	db, size := s.open(""), 16
	if s.server == nil {
		size = 1
	}
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	insert, err := db.PrepareContext(s.t.Context(), "INSERT INTO plain_locks VALUES (?, ?, ?)")
	require.NoError(s.t, err)
	remove, err := db.PrepareContext(s.t.Context(), "DELETE FROM plain_locks WHERE name = ? AND token = ?")
	require.NoError(s.t, err)
	return func(ctx context.Context, key string) error {
		token := rand.Text()
		if _, err := insert.ExecContext(ctx, key, token, time.Now().Unix()+10); err != nil {
			return err
		}
		_, err := remove.ExecContext(ctx, key, token)
		return err
	}
}

// getLock is GET_LOCK on a pool of 16, which writes nothing. Its statements take one round trip each.
func (s *site) getLock() cycle {
	db := s.open("interpolateParams=true")
	db.SetMaxOpenConns(16)
	db.SetMaxIdleConns(16)
	return func(ctx context.Context, key string) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		var one int
		return errors.Join(conn.QueryRowContext(ctx, "SELECT GET_LOCK(?, 10)", key).Scan(&one),
			conn.QueryRowContext(ctx, "SELECT RELEASE_LOCK(?)", key).Scan(&one))
	}
}

// together calls do in so many goroutines, and waits for them.
func together(goroutines int, do func(i int)) {
	var all sync.WaitGroup
	for i := range goroutines {
		all.Go(func() { do(i) })
	}
	all.Wait()
}

// rate has goroutines cycle on keys of their own for a while, and returns the cycles a second.
func (c cycle) rate(b *testing.B, goroutines int, spell time.Duration) float64 {
	var cycles atomic.Int64
	start := time.Now()
	together(goroutines, func(i int) {
		for key := "key:" + strconv.Itoa(i); time.Since(start) < spell && assert.NoError(b, c(context.Background(), key)); {
			cycles.Add(1)
		}
	})
	return float64(cycles.Load()) / time.Since(start).Seconds()
}

func median[T float64 | time.Duration](all []T) T {
	return slices.Sorted(slices.Values(all))[len(all)/2]
}

func benchOn(b *testing.B, bench func(*testing.B, *site)) {
	for _, d := range databases {
		b.Run("database="+d.name, func(b *testing.B) {
			if d == mySQL {
				slow(b)
			}
			bench(b, d.site(b).migrated())
			b.ReportMetric(0, "ns/op")
		})
	}
}

// compare gives each kind of lock a turn in each iteration, so that all meet the same noise.
func compare(goroutines int) func(*testing.B, *site) {
	return func(b *testing.B, s *site) {
		spell := time.Second
		if testing.Short() {
			spell /= 20
		}
		names, cycles := []string{"locker", "insert"}, []cycle{s.ours(), s.insertAndDelete()}
		if s.server != nil {
			names, cycles = append(names, "get_lock"), append(cycles, s.getLock())
		}
		rates := make([][]float64, len(cycles))
		for _, c := range cycles {
			c.rate(b, goroutines, spell/4) // to connect
		}
		for b.Loop() {
			for i, c := range cycles {
				rates[i] = append(rates[i], c.rate(b, goroutines, spell))
			}
		}
		for i, name := range names {
			b.ReportMetric(median(rates[i]), name+"-cycles/s")
		}
		b.ReportMetric(median(rates[0])/median(rates[1]), "x-insert")
	}
}

// BenchmarkManyKeys has 256 goroutines of one client lock a key each.
func BenchmarkManyKeys(b *testing.B) { benchOn(b, compare(256)) }

// BenchmarkOneCaller locks and unlocks a free key.
func BenchmarkOneCaller(b *testing.B) { benchOn(b, compare(1)) }

// BenchmarkHandOff measures the time from the start of an Unlock to the grant in another process,
// whose waiter has waited for so long that it polls at its slowest.
func BenchmarkHandOff(b *testing.B) {
	benchOn(b, func(b *testing.B, s *site) {
		a, waiter := s.app(), s.start(b, "waiter")
		var times []time.Duration
		for b.Loop() {
			lock := a.lock(b, "key")
			waiter.Send("key")
			a.awaitWaiters(b, "key", 1)
			time.Sleep(2*time.Second + mathrand.N(200*time.Millisecond))
			start := time.Now()
			require.NoError(b, lock.Unlock())
			granted, err := strconv.ParseInt(waiter.Expect("granted"), 10, 64)
			require.NoError(b, err)
			times = append(times, time.UnixMicro(granted).Sub(start))
		}
		b.ReportMetric(median(times).Seconds()*1000, "median-ms")
		b.ReportMetric(slices.Max(times).Seconds()*1000, "max-ms")
	})
}

// runWaiter locks each key that it is sent, and says when it was granted.
func runWaiter(a app, _ []string) error {
	for {
		key, err := testproc.ReadLine()
		if err != nil {
			return nil
		}
		if err := a.Do(context.Background(), key, func(context.Context) error {
			_, err := fmt.Println("granted", time.Now().UnixMicro())
			return err
		}); err != nil {
			return err
		}
	}
}

// BenchmarkNames locks a new name in each iteration, and reports the rows that this leaves.
func BenchmarkNames(b *testing.B) {
	benchOn(b, func(b *testing.B, s *site) {
		lock, most := s.ours(), 0
		var begun atomic.Int64
		together(257, func(i int) {
			for i == 0 && begun.Load() < int64(b.N) {
				most = max(most, s.rows())
				time.Sleep(time.Second)
			}
			for n := begun.Add(1); n <= int64(b.N) && assert.NoError(b, lock(b.Context(), "name:"+strconv.FormatInt(n, 10))); {
				n = begun.Add(1)
			}
		})
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "names/s")
		b.ReportMetric(float64(most), "most-rows")
		if b.N > 1 {
			start := time.Now()
			await(b, "the last rows to go", func() bool { return s.rows() == 0 })
			b.ReportMetric(time.Since(start).Seconds(), "s-until-empty")
		}
	})
}

// BenchmarkCrowd has each of many clients ask for one key at the same moment, and reports how
// long it takes until all have had it, and how long the slowest Unlock took.
func BenchmarkCrowd(b *testing.B) {
	for _, clients := range []int{10, 100} {
		for mode, opts := range map[string][]locker.LockOption{"exclusive": nil, "shared": {locker.Shared()}} {
			b.Run(fmt.Sprintf("clients=%d/mode=%s", clients, mode), func(b *testing.B) {
				if clients > 10 {
					slow(b)
				}
				benchOn(b, func(b *testing.B, s *site) { crowd(b, s, clients, opts) })
			})
		}
	}
}

func crowd(b *testing.B, s *site, clients int, opts []locker.LockOption) {
	apps, unlocks := make([]app, clients), make([]time.Duration, clients)
	for i := range apps {
		db := s.open("")
		db.SetMaxOpenConns(1) // the server has 151 connections
		apps[i] = s.appOn(db)
	}
	for b.Loop() {
		together(clients, func(i int) {
			if lock, err := apps[i].Lock(b.Context(), "key", opts...); assert.NoError(b, err) {
				start := time.Now()
				assert.NoError(b, lock.Unlock())
				unlocks[i] = max(unlocks[i], time.Since(start))
			}
		})
	}
	b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms/crowd")
	b.ReportMetric(slices.Max(unlocks).Seconds()*1000, "max-unlock-ms")
}
