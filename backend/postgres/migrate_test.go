package postgres_test

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/testkit/pgtest"
)

// emptySite is a site whose schema does not exist yet.
func emptySite(t *testing.T) *site {
	t.Parallel()
	s := &site{t: t, ctx: t.Context(), server: shared.Server(t), schema: "Empty-" + rand.Text()}
	s.pool, s.store = pgtest.Pool(t, s.server.URL()), s.open(s.server.URL())
	return s
}

func (s *site) migrate(url string) error {
	return postgres.Migrate(s.ctx, pgtest.Pool(s.t, url), postgres.WithSchema(s.schema))
}

func TestMigrateFromManySessionsAtOnce(t *testing.T) {
	s := emptySite(t)
	pool := pgtest.Pool(t, s.server.URL()+"&pool_max_conns=40&default_transaction_isolation=serializable")
	var all sync.WaitGroup
	for range 40 {
		all.Go(func() { assert.NoError(t, postgres.Migrate(s.ctx, pool, postgres.WithSchema(s.schema))) })
	}
	all.Wait()
	s.take(wish("k", exclusive))
}

func TestMigrateKeepsLocksAndLeavesANewerSchemaAlone(t *testing.T) {
	s := newSite(t)
	holder := s.take(wish("k", exclusive))
	require.NoError(t, s.migrate(s.role(leastPrivileges...)))
	s.exec("CREATE OR REPLACE FUNCTION schema_version() RETURNS integer LANGUAGE sql AS 'SELECT 99'")

	require.NoError(t, s.migrate(s.server.URL()))

	assert.EqualValues(t, 99, s.number("SELECT schema_version()"))
	require.NoError(t, s.extend(holder))
}

func TestMigrationsServeAnotherTool(t *testing.T) {
	s := emptySite(t)
	scripts, err := postgres.Migrations(postgres.WithSchema(s.schema))
	require.NoError(t, err)
	for _, script := range scripts {
		s.exec(script)
	}
	s.take(wish("k", exclusive))
	require.NoError(t, s.migrate(s.server.URL()))
}

func TestMigrateNeedsOnlyToOwnTheSchema(t *testing.T) {
	s := emptySite(t)
	url := s.role()
	err := s.migrate(url)
	require.ErrorIs(t, err, locker.ErrRefused)
	require.ErrorContains(t, err, "CREATE on the database")

	s.exec("CREATE SCHEMA AUTHORIZATION " + pgx.Identifier{s.schema}.Sanitize())
	require.NoError(t, s.migrate(url))
	s.store = s.open(url)
	s.take(wish("k", exclusive))
}

func TestMigrateChangesNothingInASchemaWithOtherTables(t *testing.T) {
	s := emptySite(t)
	s.exec(fmt.Sprintf("CREATE SCHEMA %[1]q; CREATE TABLE %[1]q.records ()", s.schema))

	err := s.migrate(s.server.URL())

	require.ErrorIs(t, err, locker.ErrRefused)
	require.ErrorContains(t, err, "holds nothing else")
	assert.EqualValues(t, 1, s.number("SELECT count(*) FROM pg_tables WHERE schemaname = $1", s.schema))
}

func TestWhatTheServerWillKeepRefusingIsErrRefusedWithTheCure(t *testing.T) {
	s := emptySite(t)
	refused := func(url, cure string) {
		t.Helper()
		_, err := s.client(s.open(url)).Lock(s.ctx, "k")
		require.ErrorIs(t, err, locker.ErrRefused)
		require.ErrorContains(t, err, cure)
		assert.NotContains(t, err.Error(), "secret")
	}
	url := s.role()
	refused(url, "postgres.Migrate")
	require.NoError(t, s.migrate(s.server.URL()))
	refused(url, "USAGE on schema")
	s.exec(fmt.Sprintf("GRANT USAGE ON SCHEMA %[1]q TO %[1]q", s.schema))
	refused(url, "EXECUTE on")
	refused(strings.Replace(url, "secret", "secret2", 1), "password")
	refused(strings.Replace(url, "/postgres?", "/missing?", 1), "database's name")
	refused(url+"&no_such_parameter=1", "parameters in the pool's URL")
	refused(url+"&work_mem=plenty", "parameters in the pool's URL")
	pooler := pgtest.URL(s.server.StartBouncer(t))
	refused(strings.Replace(pooler, "/postgres?", "/missing?", 1), "pooler's")
	refused(pooler+"&no_such_parameter=1", "parameters in the pool's URL")
}

func TestMigrateWithNothingToDoWaitsForNobody(t *testing.T) {
	s := ownSite(t) // since the lock is the database's
	s.execIn(s.begin(pgx.ReadCommitted), "SELECT pg_advisory_xact_lock(x'6c6f636b'::integer, 0)")
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	require.NoError(t, postgres.Migrate(ctx, s.pool, postgres.WithSchema(s.schema)))
}

func TestLeastPrivilegesAreTheManualsAndReachNoTable(t *testing.T) {
	s := newSite(t)
	manual, err := os.ReadFile("../../docs/postgres.md")
	require.NoError(t, err)
	assert.Contains(t, string(manual), "```sql\n"+strings.Join(leastPrivileges, ";\n")+";\n```")

	app := pgtest.Pool(t, s.role(leastPrivileges...))
	_, err = app.Exec(s.ctx, fmt.Sprintf("SELECT FROM %q.leases", s.schema))
	require.ErrorContains(t, err, "permission denied")
}

func TestBadArgumentsAreErrInvalid(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t, shared.Server(t).URL())
	bad := []postgres.Option{nil, postgres.WithGuardTimeout(0), postgres.WithGuardTimeout(30 * 24 * time.Hour), postgres.WithLockDelay(-1), postgres.WithMaxConns(1)}
	for _, name := range []string{"", `"locker"`, "app.locker", "a b", "$$", "$user", "pg_locker", "a\n", strings.Repeat("a", 64)} {
		bad = append(bad, postgres.WithSchema(name))
	}
	invalid := func(store *postgres.Store) {
		_, err := store.Acquire(t.Context(), wish("k", exclusive))
		require.ErrorIs(t, err, locker.ErrInvalid)
		err = nil
		store.Features().Batch.Extend(t.Context(), make([]backend.ExtendRequest, 1), func(_ int, e error) { err = e })
		require.ErrorIs(t, err, locker.ErrInvalid)
		if heartbeat := store.Features().Heartbeat; heartbeat != nil {
			require.ErrorIs(t, heartbeat(t.Context(), nil), locker.ErrInvalid)
		}
		require.NoError(t, store.Close())
	}
	for _, opt := range bad {
		invalid(postgres.New(pool, opt))
		require.ErrorIs(t, postgres.Migrate(t.Context(), pool, opt), locker.ErrInvalid)
		_, err := postgres.Migrations(opt)
		require.ErrorIs(t, err, locker.ErrInvalid)
	}
	invalid(postgres.New(nil))
	invalid(postgres.NewSQL(nil))
	require.ErrorIs(t, postgres.MigrateSQL(t.Context(), nil), locker.ErrInvalid)
	require.ErrorIs(t, postgres.Migrate(t.Context(), nil), locker.ErrInvalid)
}

// Databases have run these scripts. A change belongs in a new one.
func TestReleasedMigrationsNeverChange(t *testing.T) {
	released := []string{
		"7370dc5f5f17da104c3e17634cc09d03eb0b1deea476f6830eece4cdfc463fee",
		"98e8a4e4c32b398b0441ea44b0acc64616f4244aeec1c19ca8230093caffc262",
	}
	scripts, err := postgres.Migrations()
	require.NoError(t, err)
	var sums []string
	for _, script := range scripts {
		sums = append(sums, fmt.Sprintf("%x", sha256.Sum256([]byte(strings.ReplaceAll(script, "\r\n", "\n")))))
	}
	assert.Equal(t, released, sums)
}

// Releases that derived other names would not exclude or wake each other.
func TestDerivedNamesNeverChange(t *testing.T) {
	key, token, wake, watch, breaks := postgres.Names("locker", "stock:42", "TOKEN", "ADDRESS")
	assert.Equal(t, "a6aac0970079d7af15bb8c322b34b7fe9d43417b594432648339db3bcf8f5c97", hex.EncodeToString([]byte(key)))
	assert.Equal(t, "00ca157fe88845b178f6b0309b5c3138", hex.EncodeToString([]byte(token)))
	assert.Equal(t, "locker_wake_ec8b19643e45c4a3cde3510b30d499b9", wake)
	assert.Equal(t, "locker_watch_5aaa4df9b98d7ea2f48fd84cbf8b11b3", watch)
	assert.Equal(t, "locker_break_80ecc20afb164cd3bc27a95acc61bae5", breaks)
}

func TestManualNamesEveryTable(t *testing.T) {
	s := newSite(t)
	manual, err := os.ReadFile("../../docs/postgres.md")
	require.NoError(t, err)
	rows, _ := s.pool.Query(s.ctx, "SELECT tablename FROM pg_tables WHERE schemaname = $1", s.schema)
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err)
	require.NotEmpty(t, tables)
	for _, table := range tables {
		assert.Contains(t, string(manual), "| `"+table+"` |")
	}
}
