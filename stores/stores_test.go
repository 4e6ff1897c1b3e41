package stores_test

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/engine/features"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/stores"
)

// TestMain also shows that Close leaves no goroutine.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// open returns the store at address, and a client on it.
func open(t *testing.T, address string) (stores.Store, *locker.Client) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // the store outlives it
	store, err := stores.Open(ctx, address)
	require.NoError(t, err)
	locks := locker.New(store)
	t.Cleanup(func() {
		assert.NoError(t, locks.Close())
		assert.NoError(t, store.Close())
		assert.NoError(t, store.Close())
	})
	return store, locks
}

func hold(t *testing.T, locks *locker.Client) *locker.Lock {
	t.Helper()
	lock, err := locks.TryLock(t.Context(), "k")
	require.NoError(t, err)
	t.Cleanup(func() { _ = lock.Unlock() }) // the test may have
	return lock
}

// sameLocks checks that two addresses lead to one store, and that it keeps its batches.
func sameLocks(t *testing.T, first, second string) {
	t.Helper()
	store, locks := open(t, first)
	require.NoError(t, store.Migrate(t.Context()))
	assert.NotNil(t, features.Usable(store).Batch)
	lock := hold(t, locks)

	_, others := open(t, second)
	_, err := others.TryLock(t.Context(), "k")
	require.ErrorIs(t, err, locker.ErrBusy)
	require.NoError(t, lock.Unlock())
	next, err := others.Lock(t.Context(), "k")
	require.NoError(t, err)
	require.NoError(t, next.Unlock())
}

func TestEachMemoryStoreIsNew(t *testing.T) {
	for _, address := range []string{"memory:", "memory://", "\tMemory:// \n"} {
		store, locks := open(t, address)
		require.NoError(t, store.Migrate(t.Context()))
		assert.NotNil(t, features.Usable(store).Batch)
		hold(t, locks)
		_, err := locks.TryLock(t.Context(), "k")
		require.ErrorIs(t, err, locker.ErrBusy)

		postgres, pool := store.Postgres()
		mysql, db := store.MySQL()
		assert.True(t, postgres == nil && pool == nil && mysql == nil && db == nil)
	}
}

func TestOpenDoesNotConnect(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	addr := listener.Addr().String()
	for _, address := range []string{
		"ADDR", "ADDR,ADDR?cluster", "ADDR?sentinel=m", "postgres://ADDR/shop", "mysql://ADDR/shop",
	} {
		store, err := stores.Open(t.Context(), strings.ReplaceAll(address, "ADDR", addr))
		require.NoError(t, err, address)
		require.NoError(t, store.Close())
	}

	// Connections are accepted in order, so one of Open's would come before this one.
	own, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	defer own.Close()
	first, err := listener.Accept()
	require.NoError(t, err)
	defer first.Close()
	assert.Equal(t, own.LocalAddr().String(), first.RemoteAddr().String())
}

func TestMigrateGivesUpOnAMySQLThatNeverGreets(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	store, _ := open(t, "mysql://"+silent.Addr().String()+"/shop?timeout=50ms")
	assert.ErrorContains(t, store.Migrate(t.Context()), "did not answer within 50ms")
}

func TestOpenHeedsAContextThatHasEnded(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := stores.Open(ctx, "memory:")
	assert.ErrorIs(t, err, context.Canceled)
}

func TestWrongAddressIsInvalidAndItsPasswordIsNotQuoted(t *testing.T) {
	addr := redistest.Mini(t).Addr()
	for address, reason := range map[string]string{
		"":                             "is empty; start it with redis://",
		"\t\n":                         "is empty",
		"sqlite:locks.db":              "sqlstore.NewSQLite",
		"SQLite3:///var/locks.db":      "sqlstore.NewSQLite",
		"file:locks.db?mode=rwc":       "sqlstore.NewSQLite",
		":memory:":                     "sqlstore.NewSQLite",
		"memory":                       `write "memory:"`,
		"memory://name":                "no name",
		"memory:?lock_delay=0":         "no options",
		"etcd://ann:hunter2@ADDR":      "unknown or mistyped scheme",
		"postgres:/ann:hunter2@ADDR":   "unknown or mistyped scheme",
		"jdbc:mysql://ADDR?pw=hunter2": "unknown or mistyped scheme",
		`'mysql://:hunter2@ADDR/db'`:   "quotation mark",

		"mysql://ann%3Ahunter2@ADDR/shop":                  "must not be percent-encoded",
		"postgres://ann%3Ahunter2@ADDR/shop":               "must not be percent-encoded",
		"postgres://ADDR/shop?pool_health_check_period=0s": "must be positive",

		"ann:hunter2@ADDR/shop":                  "bad address for Redis",
		":hunter2@ADDR,ADDR":                     "several addresses need cluster=, sentinel= or quorum=",
		":hunter2@ADDR,ADDR,ADDR?quorum":         "is given twice",
		":hunter2@ADDR?quorum&cluster":           "only one of",
		":hunter2@ADDR?cluster=hunter2":          "option cluster: expected true or false",
		":hunter2@ADDR?sentinel=":                "name of a master",
		":hunter2@ADDR?prefx=a":                  "is unknown",
		":hunter2@ADDR?prefix=a{":                "hash tag",
		":hunter2@ADDR?prefix=a;pwd=hunter2":     "looks like a password",
		":hunter2@ADDR?replicas=-1":              "must not be negative",
		":hunter2@ADDR?lock_delay=-1s":           "expected a duration",
		":hunter2@ADDR?lock_delay=400d":          "a year",
		":hunter2@ADDR?schema=a":                 "on Redis, use prefix=",
		"rediss://:hunter2@ADDR?cert_key=a":      "cert_key= needs cert=",
		"rediss://:hunter2@ADDR?cacert=/no/such": "cannot be read",

		"postgres://ann:hunter2@ADDR/db?schema=a.b":      "ASCII letters",
		"postgres://ann:hunter2@ADDR/db?prefix=a":        "use schema=",
		"postgres://ann:hunter2@ADDR/db?replicas=1":      "for Redis alone",
		"postgres://ann:hunter2@ADDR/db?sslmode=hunter2": "bad address for PostgreSQL",
		"Host=ADDR;Password=hunter2":                     "bad address for PostgreSQL",

		"ann:hunter2@tcp(ADDR)/":                  "database is missing",
		"mysql://ann:hunter2@ADDR/db?schema=a":    "another database",
		"mysql://ann:hunter2@ADDR/db?tls=hunter2": "RegisterTLSConfig",
	} {
		store, err := stores.Open(t.Context(), strings.ReplaceAll(address, "ADDR", addr))
		require.ErrorIs(t, err, locker.ErrInvalid, address)
		require.ErrorContains(t, err, reason, address)
		assert.NotContains(t, err.Error(), "hunter2")
		assert.NotContains(t, err.Error(), "--", "it names a flag of lockctl's")
		assert.Equal(t, 1, strings.Count(err.Error(), locker.ErrInvalid.Error()), err)
		assert.Nil(t, store)
	}
}
