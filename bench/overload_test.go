package bench

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/testkit/pgtest"
)

func lost(locks []*locker.Lock) (n float64) {
	for _, lock := range locks {
		if lock.Context().Err() != nil {
			n++
		}
	}
	return n
}

// unlockAll unlocks locks side by side, whether or not they have lasted.
func unlockAll(locks []*locker.Lock) {
	var all sync.WaitGroup
	for _, lock := range locks {
		all.Go(func() { _ = lock.Unlock() })
	}
	all.Wait()
}

// BenchmarkFleetThroughAPause has 200 clients hold a lock each while PostgreSQL pauses for 4 s.
// They log in with a password, so a new connection costs the server what it usually does.
func BenchmarkFleetThroughAPause(b *testing.B) {
	const renewal = 10 * time.Second / 3
	size := scaled(200)
	server := pgtest.Start(b, "max_connections=1000")
	server.Exec("CREATE ROLE app SUPERUSER LOGIN PASSWORD 'secret'")
	admin := pgtest.Pool(b, server.URL())
	require.NoError(b, postgres.Migrate(b.Context(), admin))

	for b.Loop() {
		dials, locks := make([]atomic.Int64, size), make([]*locker.Lock, size)
		var closers []func() error
		for i := range locks {
			cfg, err := pgxpool.ParseConfig("postgres://app:secret@" + server.Addr + "/postgres?sslmode=disable&application_name=fleet")
			require.NoError(b, err)
			cfg.BeforeConnect = func(context.Context, *pgx.ConnConfig) error {
				dials[i].Add(1)
				return nil
			}
			pool, err := pgxpool.NewWithConfig(b.Context(), cfg)
			require.NoError(b, err)
			b.Cleanup(pool.Close)
			store := postgres.New(pool)
			client := locker.New(store)
			closers = append(closers, client.Close, store.Close)
			locks[i], err = client.Lock(b.Context(), "job:"+strconv.Itoa(i))
			require.NoError(b, err)
		}
		time.Sleep(scaled(2 * renewal))
		var atRest float64
		require.NoError(b, admin.QueryRow(b.Context(), "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'fleet'").Scan(&atRest))
		for i := range dials {
			dials[i].Store(0)
		}

		server.Freeze()
		time.Sleep(scaled(4 * time.Second))
		server.Thaw()
		time.Sleep(scaled(4 * renewal))

		var all, most int64
		for i := range dials {
			all, most = all+dials[i].Load(), max(most, dials[i].Load())
		}
		b.ReportMetric(lost(locks), "lost")
		b.ReportMetric(atRest/float64(size), "conns/client")
		b.ReportMetric(float64(all)/float64(size), "new-conns/client")
		b.ReportMetric(float64(most), "new-conns-max")
		unlockAll(locks)
		for _, closer := range closers {
			require.NoError(b, closer())
		}
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkImpatientCallers has 3,000 callers ask again and again for one key, or for a key each.
// Each waits for at most 50 ms, and holds it for a millisecond. Among them is one that waits for its turn.
func BenchmarkImpatientCallers(b *testing.B) {
	b.Run("keys=1", func(b *testing.B) { impatientCallers(b, 1) })
	b.Run("keys=3000", func(b *testing.B) { impatientCallers(b, 3000) })
}

func impatientCallers(b *testing.B, keys int) {
	onSites(b, func(b *testing.B, s *site) {
		crowd, patient := s.client(), s.client()
		hold := func(context.Context) error {
			time.Sleep(time.Millisecond)
			return nil
		}
		require.NoError(b, crowd.Do(b.Context(), "0", hold))
		length := scaled(8 * time.Second)
		ctx, cancel := context.WithTimeout(b.Context(), length)
		defer cancel()
		var grants, calls atomic.Int64
		var callers sync.WaitGroup
		for i := range scaled(3000) {
			key := strconv.Itoa(i % keys)
			callers.Go(func() {
				for ctx.Err() == nil {
					if calls.Add(1); crowd.Do(ctx, key, hold, locker.WithWait(50*time.Millisecond)) == nil {
						grants.Add(1)
					}
				}
			})
		}
		var longest time.Duration
		for ; ctx.Err() == nil; time.Sleep(length / 40) {
			start := time.Now()
			require.NoError(b, patient.Do(b.Context(), "0", hold))
			longest = max(longest, time.Since(start))
		}
		callers.Wait()
		b.ReportMetric(float64(calls.Load())/length.Seconds(), "calls/s")
		b.ReportMetric(float64(grants.Load())/length.Seconds(), "grants/s")
		b.ReportMetric(longest.Seconds(), "patient-max-s")
	}, append(everyClient(), onPostgres)...)
}

// BenchmarkHeavyHolders has callers ask for 2,000 leases of the largest weight, which is more
// than one Redis can renew. They have 20 s, and what they get is held for 10 s more.
func BenchmarkHeavyHolders(b *testing.B) {
	onSites(b, func(b *testing.B, s *site) {
		size := scaled(2000)
		clients := []*locker.Client{s.client(), s.client(), s.client(), s.client()}
		ctx, cancel := context.WithTimeout(b.Context(), 20*time.Second)
		defer cancel()
		var mu sync.Mutex
		var locks []*locker.Lock
		var callers sync.WaitGroup
		for i := range size {
			callers.Go(func() {
				lock, err := clients[i%len(clients)].Lock(ctx, "budget", locker.WithPermits(size*backend.MaxWeight), locker.WithWeight(backend.MaxWeight))
				if err == nil {
					mu.Lock()
					defer mu.Unlock()
					locks = append(locks, lock)
				}
			})
		}
		callers.Wait()
		time.Sleep(scaled(10 * time.Second))
		b.ReportMetric(float64(len(locks)), "granted")
		b.ReportMetric(lost(locks), "lost")
		unlockAll(locks)
	}, append(everyClient()[:2], onPostgres)...)
}
