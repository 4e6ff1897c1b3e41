package bench

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/pgtest"
	"github.com/locker/locker/internal/testkit/redistest"
)

// site is a store whose servers a benchmark has to itself.
type site struct {
	b            *testing.B
	open         func() backend.Backend // with connections of its own
	cpu          []func() float64       // for each server, the seconds for which it has run
	freeze, thaw func()                 // nil on a Cluster
}

// siteKind names a way to start a site.
type siteKind struct {
	name  string
	start func(*testing.B) *site
}

var (
	oneRedis   = redisWith(adapters.All[0])
	onCluster  = siteKind{"store=cluster", startCluster}
	onPostgres = siteKind{"store=postgres", startPostgres}
)

// everyClient is one Redis, through each adapter.
func everyClient() (kinds []siteKind) {
	for _, a := range adapters.All {
		kinds = append(kinds, redisWith(a))
	}
	return kinds
}

// onSites runs work on each kind of site.
func onSites(b *testing.B, work func(*testing.B, *site), kinds ...siteKind) {
	for _, kind := range kinds {
		b.Run(kind.name, func(b *testing.B) {
			s := kind.start(b)
			for b.Loop() {
				work(b, s)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func redisWith(a adapters.Adapter) siteKind {
	return siteKind{"client=" + a.Name, func(b *testing.B) *site {
		server := redistest.Start(b)
		return &site{
			b: b, open: func() backend.Backend { return a.Open(b, adapters.Config{Addr: server.Addr}) },
			cpu: []func() float64{redisCPU(b, server)}, freeze: server.Freeze, thaw: server.Thaw,
		}
	}}
}

func startCluster(b *testing.B) *site {
	cluster := redistest.StartCluster(b)
	s := &site{b: b, open: func() backend.Backend { return adapters.All[0].Open(b, adapters.Config{Cluster: cluster.Addrs()}) }}
	for _, master := range cluster.Masters() {
		s.cpu = append(s.cpu, redisCPU(b, master))
	}
	return s
}

func redisCPU(b *testing.B, server *redistest.Server) func() float64 {
	return func() (total float64) {
		info, err := server.Admin.InfoMap(b.Context(), "cpu").Result()
		require.NoError(b, err)
		for _, name := range []string{"used_cpu_sys", "used_cpu_user"} {
			seconds, err := strconv.ParseFloat(info["CPU"][name], 64)
			require.NoError(b, err)
			total += seconds
		}
		return total
	}
}

// postgresCPU adds up the time of the server's main process, its living children and
// those that have ended, as Linux gives it in hundredths of a second.
const postgresCPU = `
	WITH own AS (SELECT string_to_array(pg_read_file('/proc/self/stat'), ' ') AS field),
	processes AS (SELECT field[4] AS pid FROM own UNION SELECT pid::text FROM pg_stat_activity)
	SELECT sum(f[14]::bigint + f[15]::bigint + f[16]::bigint + f[17]::bigint)::float8 / 100
	FROM processes, string_to_array(pg_read_file('/proc/' || pid || '/stat', 0, 4096, true), ' ') f`

func startPostgres(b *testing.B) *site {
	server := pgtest.Start(b, "max_connections=2000")
	pool := pgtest.Pool(b, server.URL())
	require.NoError(b, postgres.Migrate(b.Context(), pool))
	return &site{
		b: b, freeze: server.Freeze, thaw: server.Thaw,
		open: func() backend.Backend {
			store := postgres.New(pool)
			b.Cleanup(func() { _ = store.Close() })
			return store
		},
		cpu: []func() float64{func() (seconds float64) {
			require.NoError(b, pool.QueryRow(b.Context(), postgresCPU).Scan(&seconds))
			return seconds
		}},
	}
}

// client returns a client with a store of its own, as a process has.
func (s *site) client(opts ...locker.Option) *locker.Client { return s.clientOf(s.open(), opts...) }

func (s *site) clientOf(store backend.Backend, opts ...locker.Option) *locker.Client {
	locks := locker.New(store, opts...)
	s.b.Cleanup(func() { _ = locks.Close() })
	return locks
}

// busy returns the percentage of a core that the busiest server uses for the next d.
func (s *site) busy(d time.Duration) float64 {
	start := time.Now()
	seconds := s.cpuDuring(func() { time.Sleep(d) })
	return 100 * seconds / time.Since(start).Seconds()
}

// cpuDuring returns the seconds of CPU that the busiest server uses while work runs.
func (s *site) cpuDuring(work func()) (most float64) {
	before := make([]float64, len(s.cpu))
	for i, cpu := range s.cpu {
		before[i] = cpu()
	}
	work()
	for i, cpu := range s.cpu {
		most = max(most, cpu()-before[i])
	}
	return most
}
