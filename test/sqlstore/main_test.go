package sqlstore

import (
	"context"
	"database/sql"
	"flag"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	_ "modernc.org/sqlite"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/sqlstore"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/mysqltest"
	"github.com/locker/locker/internal/testkit/testproc"
	"github.com/locker/locker/internal/testkit/testserver"
)

const patience = adaptertest.Patience

// A database is a kind of server, or SQLite.
type database struct {
	name   string
	shared *mysqltest.Shared // nil for SQLite
}

var (
	mariaDB = database{"MariaDB", &mysqltest.Shared{Flavor: mysqltest.MariaDB, Settings: []string{"skip-log-bin"}}} // as installed
	mySQL   = database{"MySQL", &mysqltest.Shared{Flavor: mysqltest.MySQL}}
	sqLite  = database{name: "SQLite"}

	servers   = []database{mariaDB, mySQL}
	databases = []database{mariaDB, mySQL, sqLite}
)

func TestMain(m *testing.M) {
	testproc.Main(roles)
	_ = flag.Set("test.parallel", "4") // most tests wait more than they work
	// GORM has no way to stop its cache of prepared statements.
	goleak.VerifyTestMain(testserver.ThenStop(m, mariaDB.shared.Stop, mySQL.shared.Stop), goleak.IgnoreAnyFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

// slow marks a test that -short leaves out.
func slow(t testing.TB) {
	if testing.Short() {
		t.Skip("slow")
	}
}

// A site is one empty database.
type site struct {
	t      testing.TB
	server *mysqltest.Server // nil for SQLite
	name   string            // of the database, or the path of its file
	admin  *sql.DB
}

func (d database) site(t testing.TB) *site {
	if d.shared != nil {
		return siteOn(t, d.shared.Server(t))
	}
	s := &site{t: t, name: filepath.Join(t.TempDir(), "app.db")}
	s.admin = s.open("")
	s.exec("PRAGMA journal_mode = WAL")
	return s
}

func siteOn(t testing.TB, server *mysqltest.Server) *site {
	s := &site{t: t, server: server, name: server.NewDatabase()}
	s.admin = s.open("")
	return s
}

// on runs a test on a migrated site of each database. With -short, MariaDB stands for MySQL.
func on(t *testing.T, all []database, test func(*testing.T, *site)) {
	t.Parallel()
	for _, d := range all {
		t.Run(d.name, func(t *testing.T) {
			if d == mySQL {
				slow(t)
			}
			t.Parallel()
			test(t, d.site(t).migrated())
		})
	}
}

func (s *site) migrated() *site {
	require.NoError(s.t, s.storeOn(s.admin).Migrate(s.t.Context()))
	return s
}

// dsn has some more parameters, unless those are empty.
func (s *site) dsn(params string) string {
	if s.server != nil {
		return s.server.DSN(s.name) + "?" + params
	}
	return "file:" + s.name + "?_pragma=busy_timeout(30000)&" + params
}

func (s *site) open(params string) *sql.DB { return s.openDSN(s.dsn(params)) }

func (s *site) openDSN(dsn string) *sql.DB {
	if s.server != nil {
		return mysqltest.Open(s.t, dsn)
	}
	db, err := sql.Open("sqlite", dsn)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, db.Close()) })
	return db
}

// storeFor returns the store for a DSN's driver.
func storeFor(sqlite bool, db *sql.DB, opts ...sqlstore.Option) *sqlstore.Store {
	if sqlite {
		return sqlstore.NewSQLite(db, opts...)
	}
	return sqlstore.NewMySQL(db, opts...)
}

func (s *site) storeOn(db *sql.DB, opts ...sqlstore.Option) *sqlstore.Store {
	store := storeFor(s.server == nil, db, opts...)
	s.t.Cleanup(func() { require.NoError(s.t, store.Close()) })
	return store
}

// store returns a store with a DB of its own, as a process would have.
func (s *site) store(opts ...sqlstore.Option) *sqlstore.Store { return s.storeOn(s.open(""), opts...) }

// An app is what one process has.
type app struct {
	*locker.Client
	db    *sql.DB
	store *sqlstore.Store
}

func (s *site) app(opts ...sqlstore.Option) app { return s.appOn(s.open(""), opts...) }

func (s *site) appOn(db *sql.DB, opts ...sqlstore.Option) app {
	a := app{db: db, store: s.storeOn(db, opts...)}
	a.Client = locker.New(a.store)
	s.t.Cleanup(func() { _ = a.Close() })
	return a
}

// user returns the DSN of a new account that has these privileges on the database.
func (s *site) user(privileges, params string) string {
	account := "'" + s.name + "'@'%'"
	s.server.Exec("CREATE USER " + account + " IDENTIFIED BY 'secret'; GRANT " + privileges + " ON " + s.name + ".* TO " + account)
	return strings.Replace(s.dsn(params), "root@", s.name+":secret@", 1)
}

func (s *site) exec(statement string) {
	s.t.Helper()
	_, err := s.admin.ExecContext(s.t.Context(), statement)
	require.NoError(s.t, err)
}

func (s *site) number(query string) (n int) {
	s.t.Helper()
	require.NoError(s.t, s.admin.QueryRowContext(s.t.Context(), query).Scan(&n))
	return n
}

// rows counts all that the store keeps for keys.
func (s *site) rows() int {
	n := s.number("SELECT (SELECT COUNT(*) FROM locker_keys) + (SELECT COUNT(*) FROM locker_entries)")
	if s.server != nil {
		n += s.number("SELECT COUNT(*) FROM locker_guards")
	}
	return n
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		require.Less(t, time.Since(start), patience, "waiting for %s", what)
	}
}

func (a app) lock(t testing.TB, key string, opts ...locker.LockOption) *locker.Lock {
	t.Helper()
	lock, err := a.Lock(t.Context(), key, append([]locker.LockOption{locker.WithWait(patience)}, opts...)...)
	require.NoError(t, err)
	return lock
}

func (a app) awaitWaiters(t testing.TB, key string, n int) {
	t.Helper()
	await(t, "the waiters", func() bool {
		info, err := a.Inspect(t.Context(), key)
		return err == nil && info.Waiters == n
	})
}

// begin returns a transaction that is rolled back when the test ends, if not before.
func (a app) begin(t testing.TB, opts *sql.TxOptions) *sql.Tx {
	t.Helper()
	tx, err := a.db.BeginTx(context.Background(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}
