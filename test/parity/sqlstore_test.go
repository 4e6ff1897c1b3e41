package parity

import (
	"context"
	"database/sql"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"
	"pgregory.net/rapid"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/sqlstore"
	"github.com/locker/locker/internal/testkit/mysqltest"
)

// These stores run the machine itself, so this checks what they load, save and renew. SQLite runs
// every program through the code that they share.

// emptying are the statements that leave a schema as new, on any database.
var emptying = []string{
	"DELETE FROM locker_keys", "DELETE FROM locker_entries", "DELETE FROM locker_addresses", "DELETE FROM locker_mail",
	"UPDATE locker_state SET fence = 0, silence_began = 0, grace_ends = 0",
}

func execAll(t require.TestingT, db *sql.DB, statements ...string) {
	for _, statement := range statements {
		_, err := db.ExecContext(context.Background(), statement)
		require.NoError(t, err)
	}
}

func TestSQLiteAsTimePasses(t *testing.T) {
	t.Parallel()
	dsn := "file:" + filepath.Join(t.TempDir(), "locks.db") + "?_pragma=synchronous(off)&_pragma=journal_mode(wal)"
	subject{timing: fakeTime, inBubble: true, asksFirst: true, unwatched: true, keyCounters: true, open: func(t *rapid.T) store {
		db, err := sql.Open("sqlite", dsn)
		require.NoError(t, err)
		p := newSQLProgram(func() *sqlstore.Store { return sqlstore.NewSQLite(db) })
		require.NoError(t, p.Migrate(context.Background()))
		execAll(t, db, emptying...)
		return store{Backend: p, close: func() {
			require.NoError(t, p.Close())
			require.NoError(t, db.Close())
		}}
	}}.check(t)
}

func TestMySQLAsTimePasses(t *testing.T) {
	t.Parallel()
	for _, flavor := range []mysqltest.Flavor{mysqltest.MariaDB, mysqltest.MySQL} {
		t.Run(flavor.String(), func(t *testing.T) {
			if testing.Short() {
				t.Skip("slow")
			}
			t.Parallel()
			server := mysqltest.Start(t, flavor, "innodb_flush_log_at_trx_commit=0", "sync_binlog=0")
			db := mysqltest.Open(t, server.DSN(server.NewDatabase()))
			execAll(t, db, "CREATE TABLE test_clock (reading DATETIME(6))", "INSERT INTO test_clock VALUES ('2100-01-01')")
			for _, statement := range slices.Concat(sqlstore.MySQLMigrations()...) {
				execAll(t, db, strings.ReplaceAll(statement, "UTC_TIMESTAMP(6)", "(SELECT reading FROM test_clock)"))
			}

			subject{timing: fakeTime, oneIn: 3, asksFirst: true, unwatched: true, keyCounters: true, open: func(t *rapid.T) store {
				execAll(t, db, append(emptying, "DELETE FROM locker_guards")...)
				p := newSQLProgram(func() *sqlstore.Store { return sqlstore.NewMySQL(db) })
				return store{Backend: p, close: func() { require.NoError(t, p.Close()) }, pass: func(d time.Duration) {
					_, err := db.ExecContext(context.Background(), "UPDATE test_clock SET reading = reading + INTERVAL ? MICROSECOND", d.Microseconds())
					require.NoError(t, err)
				}}
			}}.check(t)
		})
	}
}

// sqlProgram is the store as one program sees it. It sends each heartbeat through a store of its
// own, whose Close waits until the due keys are advanced.
type sqlProgram struct {
	*sqlstore.Store
	another   func() *sqlstore.Store
	listeners sync.Map // of func(backend.Wake), by address
}

func newSQLProgram(open func() *sqlstore.Store) *sqlProgram {
	return &sqlProgram{Store: open(), another: open}
}

func (p *sqlProgram) Features() backend.Features {
	features := p.Store.Features()
	features.QueueHeartbeat = p.heartbeat
	features.Listen = func(ctx context.Context, address string, deliver func(backend.Wake)) {
		p.listeners.Store(address, deliver)
		p.Store.Features().Listen(ctx, address, deliver)
	}
	return features
}

func (p *sqlProgram) heartbeat(ctx context.Context, reqs []backend.HeartbeatRequest, done func(int, backend.HeartbeatResult, error)) {
	var listening sync.WaitGroup
	defer listening.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	store := p.another()
	defer store.Close()
	for address, deliver := range p.listeners.Range {
		started := make(chan struct{})
		listening.Go(func() {
			store.Features().Listen(ctx, address.(string), func(w backend.Wake) {
				if w.Token == "" {
					close(started)
				} else {
					deliver.(func(backend.Wake))(w)
				}
			})
		})
		<-started
	}

	for i, req := range reqs {
		// The store does not write down a heartbeat that closely follows another, unless it reports something.
		req.Received = append(slices.Clip(req.Received), backend.Wake{Token: "nobody"})
		answered := make(chan struct{})
		store.Features().QueueHeartbeat(ctx, []backend.HeartbeatRequest{req}, func(_ int, res backend.HeartbeatResult, err error) {
			done(i, res, err)
			close(answered)
		})
		<-answered
	}
}
