package postgres_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/testkit/alarm"
	"github.com/locker/locker/internal/testkit/pgtest"
)

// lockFunc waits for a key, and returns the function that unlocks it.
type lockFunc func(ctx context.Context, key string) (unlock func() error, err error)

// ours is the whole library, with its default options.
func (s *site) ours() lockFunc { return s.oursWith() }

func (s *site) oursWith(opts ...postgres.Option) lockFunc {
	return s.oursOn(s.open(s.server.URL(), opts...))
}

// oursOnSQL is ours on database/sql, with pgx as the driver.
func (s *site) oursOnSQL() lockFunc {
	db := stdlib.OpenDB(*s.pool.Config().ConnConfig)
	store := postgres.NewSQL(db, postgres.WithSchema(s.schema))
	s.t.Cleanup(func() { assert.NoError(s.t, errors.Join(store.Close(), db.Close())) })
	return s.oursOn(store)
}

func (s *site) oursOn(store *postgres.Store) lockFunc {
	locks := locker.New(store)
	s.t.Cleanup(func() { _ = locks.Close() })
	return func(ctx context.Context, key string) (func() error, error) {
		lock, err := locks.Lock(ctx, key)
		if err != nil {
			return nil, err
		}
		return lock.Unlock, nil
	}
}

// advisory is session advisory locks, with prepared statements, on a pool of 16.
func (s *site) advisory() lockFunc {
	pool := pgtest.Pool(s.t, s.server.URL()+"&pool_max_conns=16")
	return func(ctx context.Context, key string) (func() error, error) {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		if _, err := conn.Exec(ctx, "SELECT pg_advisory_lock(hashtextextended($1, 0))", key); err != nil {
			conn.Release()
			return nil, err
		}
		return func() error {
			defer conn.Release()
			_, err := conn.Exec(ctx, "SELECT pg_advisory_unlock(hashtextextended($1, 0))", key)
			return err
		}, nil
	}
}

func compare(b *testing.B, work func(b *testing.B, open func() lockFunc)) {
	b.Run("library=locker", func(b *testing.B) { work(b, siteOn(b, shared.Server(b)).ours) })
	b.Run("library=lockerSQL", func(b *testing.B) { work(b, siteOn(b, shared.Server(b)).oursOnSQL) })
	b.Run("library=advisory", func(b *testing.B) { work(b, siteOn(b, shared.Server(b)).advisory) })
}

// share has goroutines take n turns between them.
func share(b *testing.B, goroutines, n int, turn func(goroutine, i int) error) {
	var begun atomic.Int64
	var all sync.WaitGroup
	for g := range goroutines {
		all.Go(func() {
			for i := begun.Add(1); i <= int64(n); i = begun.Add(1) {
				if !assert.NoError(b, turn(g, int(i))) {
					return
				}
			}
		})
	}
	all.Wait()
}

func (lock lockFunc) cycle(ctx context.Context, key string) error {
	unlock, err := lock(ctx, key)
	if err != nil {
		return err
	}
	return unlock()
}

func ownKeys(goroutines int) func(*testing.B, func() lockFunc) {
	return func(b *testing.B, open func() lockFunc) {
		lock := open()
		turn := func(g, _ int) error { return lock.cycle(b.Context(), "key:"+strconv.Itoa(g)) }
		share(b, goroutines, 4*goroutines, turn) // to connect and to plan
		b.ReportAllocs()
		b.ResetTimer()
		share(b, goroutines, b.N, turn)
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "cycles/s")
	}
}

// BenchmarkOneCaller locks and unlocks a free key.
func BenchmarkOneCaller(b *testing.B) { compare(b, ownKeys(1)) }

// BenchmarkManyKeys has 256 goroutines of one client lock a key each.
func BenchmarkManyKeys(b *testing.B) { compare(b, ownKeys(256)) }

// BenchmarkLockDelay reports what the lock delay costs a healthy server. Clients
// with and without it take short turns on one schema, so both meet the same noise.
func BenchmarkLockDelay(b *testing.B) {
	for _, callers := range []int{1, 256} {
		b.Run("callers="+strconv.Itoa(callers), func(b *testing.B) {
			s := siteOn(b, shared.Server(b))
			off, on := s.oursWith(postgres.WithLockDelay(0)), s.ours()
			cycles := max(16, 4*callers)
			turn := func(lock lockFunc) time.Duration {
				start := time.Now()
				share(b, callers, cycles, func(g, _ int) error { return lock.cycle(s.ctx, "key:"+strconv.Itoa(g)) })
				return time.Since(start)
			}
			turn(off) // to connect and to plan
			turn(on)
			var without, with time.Duration
			for b.Loop() {
				// In this order a steady drift, as from dead rows, favours neither.
				without += turn(off)
				with += turn(on) + turn(on)
				without += turn(off)
			}
			each := float64(2 * cycles * b.N)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(each/without.Seconds(), "off-cycles/s")
			b.ReportMetric(each/with.Seconds(), "on-cycles/s")
			b.ReportMetric(100*(with.Seconds()/without.Seconds()-1), "%cost")
		})
	}
}

// BenchmarkHotKey has 8 goroutines on each of 4 clients take turns at one key, and
// hold it for a millisecond.
func BenchmarkHotKey(b *testing.B) {
	compare(b, func(b *testing.B, open func() lockFunc) {
		const goroutines = 32
		clients := []lockFunc{open(), open(), open(), open()}
		var hold alarm.Alarm // with time.Sleep, any traffic during a hold would lengthen it
		defer hold.Close()
		var mu sync.Mutex
		var waits []time.Duration
		turn := func(g, _ int) error {
			start := time.Now()
			unlock, err := clients[g%len(clients)](b.Context(), "hot")
			if err != nil {
				return err
			}
			if !mu.TryLock() {
				return errors.Join(errors.New("two holders"), unlock())
			}
			waits = append(waits, time.Since(start))
			err = hold.Sleep(time.Millisecond)
			mu.Unlock()
			return errors.Join(err, unlock())
		}
		share(b, goroutines, 4*goroutines, turn)
		waits = nil
		b.ResetTimer()
		share(b, goroutines, b.N, turn)
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "grants/s")
		slices.Sort(waits)
		b.ReportMetric(waits[(len(waits)-1)*99/100].Seconds()*1000, "p99-wait-ms")
	})
}

// BenchmarkNames locks a new name each time, and reports what is left of them.
// For a million, pass -benchtime 1000000x.
func BenchmarkNames(b *testing.B) {
	s := siteOn(b, shared.Server(b))
	lock := s.ours()
	b.ResetTimer()
	share(b, 256, b.N, func(_, i int) error { return lock.cycle(s.ctx, "name:"+strconv.Itoa(i)) })
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "cycles/s")
	b.ReportMetric(float64(s.rows()), "rows")
	const size = "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class WHERE relkind = 'r' AND relnamespace = quote_ident(current_schema())::regnamespace"
	b.ReportMetric(float64(s.number(size))/(1<<20), "MiB")
}
