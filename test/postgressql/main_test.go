package postgressql

import (
	"context"
	"crypto/rand"
	"database/sql"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/testkit/pgtest"
	"github.com/locker/locker/internal/testkit/testserver"
)

const (
	// patience is how long a test waits for what should happen at once.
	patience = 30 * time.Second
	tick     = 10 * time.Millisecond
	// long is a lease that outlasts any test.
	long = 10 * time.Minute
)

// drivers has the name under which each is registered.
var drivers = map[string]string{"pgx": "pgx", "pq": "postgres"}

var shared = pgtest.Shared{Settings: []string{"max_connections=300", "fsync=off"}}

func TestMain(m *testing.M) {
	// Nothing stops the goroutine of GORM's cache of prepared statements.
	goleak.VerifyTestMain(testserver.ThenStop(m, shared.Stop), goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

// site is a schema of one test's own, and a driver to reach it with.
type site struct {
	*testing.T
	ctx    context.Context
	server *pgtest.Server
	driver string
	schema string
}

// withEachDriver runs a test on the shared server, in a schema that has been migrated.
func withEachDriver(t *testing.T, test func(*site)) {
	t.Parallel()
	for name, driver := range drivers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newSite(t, shared.Server(t), driver))
		})
	}
}

func newSite(t *testing.T, server *pgtest.Server, driver string) *site {
	s := &site{T: t, ctx: t.Context(), server: server, driver: driver, schema: "s" + rand.Text()}
	require.NoError(t, s.migrate(s.db(server.URL())))
	return s
}

func (s *site) migrate(db *sql.DB) error {
	return postgres.MigrateSQL(s.ctx, db, postgres.WithSchema(s.schema))
}

func (s *site) db(url string) *sql.DB {
	db, err := sql.Open(s.driver, url)
	require.NoError(s, err)
	s.Cleanup(func() { _ = db.Close() })
	return db
}

func (s *site) store(db *sql.DB) *postgres.Store {
	store := postgres.NewSQL(db, postgres.WithSchema(s.schema))
	s.Cleanup(func() { require.NoError(s, store.Close()) })
	return store
}

func (s *site) client(store *postgres.Store) *locker.Client {
	c := locker.New(store, locker.WithOperationTimeout(patience))
	s.Cleanup(func() { _ = c.Close() })
	return c
}

// pooled returns the URL of a PgBouncer in transaction mode. Any statement with parameters
// needs this setting of lib/pq's there, or it takes two round trips, perhaps to two sessions.
func (s *site) pooled() string {
	url := pgtest.URL(s.server.StartBouncer(s))
	if s.driver == drivers["pq"] {
		url += "&binary_parameters=yes"
	}
	return url
}

// await waits until done, which runs on the test's goroutine.
func (s *site) await(what string, done func() bool) {
	s.Helper()
	for start := time.Now(); !done(); time.Sleep(tick) {
		require.Less(s, time.Since(start), patience, "waiting until %s", what)
	}
}

// wish returns a request of a new token for a new key.
func wish() backend.AcquireRequest {
	return backend.AcquireRequest{Key: rand.Text(), Token: rand.Text(), TTL: long}
}

// hold takes a lease, and returns the function that renews it.
func (s *site) hold(store *postgres.Store) (renew func() error) {
	s.Helper()
	req := wish()
	res, err := store.Acquire(s.ctx, req)
	require.NoError(s, err)
	require.Equal(s, backend.Granted, res.Outcome)
	return func() error {
		ctx, cancel := context.WithTimeout(s.ctx, patience)
		defer cancel()
		return store.Extend(ctx, backend.ExtendRequest{Key: req.Key, Token: req.Token, TTL: long})
	}
}

func slow(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
}
