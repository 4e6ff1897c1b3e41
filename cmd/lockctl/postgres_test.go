//go:build unix

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/testkit/pgtest"
	"github.com/locker/locker/internal/testkit/redistest"
)

// migratesAndLocks takes an empty database through the commands that work alike on every kind.
func (s *site) migratesAndLocks() {
	s.fails(exit.Unavailable, "lockctl migrate", runArgs("echo ran")...)
	assert.Contains(s.t, s.doctor(exit.Unavailable)["locking"].Advice, "lockctl migrate")
	for range 2 {
		assert.Equal(s.t, "the schema is up to date\n", s.output("migrate"))
	}
	s.excludes()
	assert.Equal(s.t, "ran\n", s.output(runArgs("echo ran", "--once=1d")...))
	assert.Empty(s.t, s.output(runArgs("echo ran", "--once=1d")...))
	assert.Equal(s.t, []string{"k"}, s.listed("--once"))
	assert.Equal(s.t, "forgot k\n", s.output("forget", "k"))
	s.fails(exit.Lost, "lost", runArgs(`"$LOCKCTL" break --fence $LOCK_FENCE k >/dev/null`)...)
}

func TestPostgres(t *testing.T) {
	slow(t)
	server, unused := pgtest.Start(t), redistest.Mini(t)
	s := &site{t: t, url: unused.Addr(), env: []string{"LOCKCTL_POSTGRES=" + server.URL()}}
	s.migratesAndLocks()

	server.Exec(s.output("migrate", "--print", "--schema=other"))
	assert.Equal(t, "ran\n", s.output("run", "k", "-c", `"$LOCKCTL" run --schema=other -n k -- echo ran`))
	assert.Equal(t, s.output("migrate", "--print", "--schema=other"), s.output("migrate", "--print", "--postgres", server.URL()+"&schema=other"))

	found := s.doctor(0, "--strict", "--ttl=1m")
	for _, check := range []string{"node", "persistence", "replicas", "vacuum", "locking", "latency", "permissions", "wake-ups"} {
		assert.Equal(t, "ok", found[check].Status, check)
	}
	found = s.doctor(0, "--postgres", pgtest.URL(server.StartBouncer(t)))
	assert.Equal(t, []string{"ok", "warn"}, []string{found["persistence"].Status, found["wake-ups"].Status})

	require.Zero(t, unused.CommandCount())
	assert.Contains(t, s.output("inspect", "k", "--redis", unused.Addr()), "free")
	assert.NotZero(t, unused.CommandCount(), "a flag overrides the variable")
}

func TestBreakSaysThatAGuardedTransactionKeepsTheKey(t *testing.T) {
	slow(t)
	url := pgtest.Start(t).URL()
	s, pool := &site{t: t, env: []string{"LOCKCTL_POSTGRES=" + url}}, pgtest.Pool(t, url)
	s.output("migrate")
	store := postgres.New(pool)
	t.Cleanup(func() { store.Close() })
	locks := locker.New(store)
	t.Cleanup(func() { locks.Close() })

	tx, err := pool.Begin(t.Context())
	require.NoError(t, err)
	defer tx.Rollback(t.Context()) //nolint:errcheck // It fails after the commit.
	require.NoError(t, store.Guard(hold(t, locks, "k").Context(), tx, "k"))
	s.fails(exit.Busy, "a transaction that it guards", "break", "k")
	require.NoError(t, tx.Commit(t.Context()))
	assert.Equal(t, "ran\n", s.output(runArgs("echo ran", "-n")...))
}

func TestDoctorWarnsOfPostgresSettings(t *testing.T) {
	slow(t)
	server := pgtest.Start(t, "fsync=off", "autovacuum=off")
	s := &site{t: t, env: []string{"LOCKCTL_POSTGRES=" + server.URL()}}
	s.output("migrate")
	found := s.doctor(0)
	assert.Equal(t, []string{"warn", "warn"}, []string{found["persistence"].Status, found["vacuum"].Status})
	assert.NotContains(t, found, "pooler")
	assert.NotContains(t, found, "publication")

	server.Exec("CREATE PUBLICATION everything FOR ALL TABLES")
	s.env = []string{"LOCKCTL_POSTGRES=" + pgtest.URL(server.StartBouncer(t))}
	found = s.doctor(0)
	assert.Contains(t, found["pooler"].Advice, "a pool of their own")
	assert.Contains(t, found["publication"].Detail, "everything")
}

func TestWrongUsageOfPostgresIsExplainedAndHidesThePassword(t *testing.T) {
	t.Parallel()
	server := redistest.Mini(t)
	s, url := &site{t: t, url: server.Addr(), env: defaultPostgres(t, server.Addr())}, "postgres://ann:hunter2@"+server.Addr()+"/db"
	for line, reason := range map[string]string{
		"migrate":                             "only PostgreSQL",
		"migrate --print --schema=a;b":        "schema",
		"list --schema=a":                     "for PostgreSQL alone",
		"list --postgres=":                    "needs a URL",
		"list --postgres=URL?sslmode=hunter2": "bad address",
		"migrate --postgres=ann:hunter2@db/shop?sslmode=disable": "starts with postgres://",
		"list --postgres=URL --prefix=a":                         "--schema",
		"list --postgres=URL --cluster":                          "for Redis alone",
		"list --postgres=URL --cacert=a":                         "sslrootcert",
		"list --postgres=URL --redis=URL":                        "can't be used together",
		"inspect URL":                                            "--postgres",
	} {
		r := s.fails(exit.Usage, reason, strings.Fields(strings.ReplaceAll(line, "URL", url))...)
		assert.NotContains(t, r.stderr, "hunter2", line)
	}
	assert.Zero(t, server.TotalConnectionCount())
}

func TestDoctorWarnsOfAnAsynchronousStandbyBesideASynchronousOne(t *testing.T) {
	slow(t)
	server := pgtest.Start(t)
	s := &site{t: t, env: []string{"LOCKCTL_POSTGRES=" + server.URL()}}
	s.output("migrate")
	server.StartStandby()
	assert.Equal(t, "ok", s.doctor(0, "--strict", "--ttl=1m")["replicas"].Status)
	server.StartStandby() // it takes the first one's place as the synchronous one
	assert.Equal(t, "warn", s.doctor(exit.Unsafe, "--strict", "--ttl=1m")["replicas"].Status)
}
