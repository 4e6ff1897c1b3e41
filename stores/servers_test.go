//go:build unix

package stores_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/mysqltest"
	"github.com/locker/locker/internal/testkit/pgtest"
	"github.com/locker/locker/internal/testkit/redistest"
)

// slow is t.Parallel for a test whose servers take seconds to start.
func slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("its servers take seconds to start")
	}
	t.Parallel()
}

func TestRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	sameLocks(t, server.Addr, " REDIS://"+server.Addr+"/0\n")

	store, locks := open(t, server.Addr+"?prefix=app:&lock_delay=0")
	hold(t, locks)
	assert.EqualValues(t, 1, server.Do("EXISTS", "app:k").Val())
	assert.Nil(t, store.Features().Heartbeat, "only the lock delay needs it")

	_, locks = open(t, server.Addr+"?replicas=1")
	_, err := locks.TryLock(t.Context(), "k")
	assert.ErrorIs(t, err, locker.ErrUnavailable)
}

func TestRedisWithTLS(t *testing.T) {
	t.Parallel()
	server := redistest.StartTLS(t)
	sameLocks(t, server.URL()+"?cacert="+server.CertFile(), server.URL()+"?skip_verify=true")
}

func TestQuorum(t *testing.T) {
	t.Parallel()
	a, b, c := redistest.Start(t), redistest.Start(t), redistest.Start(t)
	sameLocks(t, a.Addr+","+b.Addr+","+c.Addr+"?quorum=true", c.URL()+"?quorum,"+b.URL()+","+a.URL())
}

func TestCluster(t *testing.T) {
	slow(t)
	addrs := redistest.StartCluster(t).Addrs()
	sameLocks(t, strings.Join(addrs, ",")+"?cluster=true", addrs[1]+"?cluster")
}

func TestSentinel(t *testing.T) {
	slow(t)
	group := redistest.StartSentinel(t, 1)
	for _, sentinel := range group.Sentinels {
		sentinel.Do("ACL", "SETUSER", "default", "resetpass", ">watch")
	}
	sameLocks(t, strings.Join(group.Addrs(), ",")+"?sentinel_password=watch&sentinel="+group.MasterName, group.Servers[0].Addr)
}

// refusesUntilMigrated checks that Open has not made the schema.
func refusesUntilMigrated(t *testing.T, locks *locker.Client) {
	t.Helper()
	_, err := locks.TryLock(t.Context(), "k")
	require.ErrorIs(t, err, locker.ErrRefused)
	require.ErrorContains(t, err, "Migrate")
}

func TestPostgres(t *testing.T) {
	slow(t)
	server := pgtest.Start(t)
	address := server.URL() + "&schema=mine"
	store, locks := open(t, address)
	refusesUntilMigrated(t, locks)
	sameLocks(t, address, "PostgreSQL"+strings.TrimPrefix(address, "postgres")+"&lock_delay=20")
	server.Exec("SELECT FROM mine.leases")

	inner, pool := store.Postgres()
	_, err := locks.Once(t.Context(), "k", time.Minute, func(ctx context.Context) error {
		tx, err := pool.Begin(ctx)
		require.NoError(t, err)
		defer tx.Rollback(ctx) //nolint:errcheck // It fails after the commit.
		require.NoError(t, inner.Guard(ctx, tx, "k"))
		return tx.Commit(ctx)
	})
	require.NoError(t, err)

	require.NoError(t, store.Close())
	assert.ErrorContains(t, pool.Ping(t.Context()), "closed")
}

func TestMySQL(t *testing.T) {
	slow(t)
	server := mysqltest.Start(t, mysqltest.MariaDB)
	database := server.NewDatabase()
	store, locks := open(t, "mysql://root@"+server.Addr+"/"+database)
	refusesUntilMigrated(t, locks)
	sameLocks(t, server.DSN(database), "MariaDB://root@"+server.Addr+"/"+database+"?lock_delay=20&ssl-mode=PREFERRED")

	inner, db := store.MySQL()
	_, err := locks.Once(t.Context(), "k", time.Minute, func(ctx context.Context) error {
		tx, err := db.BeginTx(ctx, nil)
		require.NoError(t, err)
		defer tx.Rollback() //nolint:errcheck // It fails after the commit.
		require.NoError(t, inner.Record(ctx, tx, "k", nil))
		return tx.Commit()
	})
	require.NoError(t, err)

	_, strangers := open(t, "mysql://ann:hunter2@"+server.Addr+"/"+database)
	_, err = strangers.TryLock(t.Context(), "k")
	require.ErrorIs(t, err, locker.ErrRefused)
	assert.NotContains(t, err.Error(), "hunter2")

	require.NoError(t, store.Close())
	assert.ErrorContains(t, db.PingContext(t.Context()), "closed")
}
