package redigo_test

import (
	"testing"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redigo"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestNilClientIsInvalid(t *testing.T) {
	adaptertest.Fails(t, redigo.New(nil), locker.ErrInvalid, "client is nil")
	adaptertest.Fails(t, redigo.NewCluster(nil), locker.ErrInvalid, "client is nil")
}

func TestPoolThatCannotDialIsRefused(t *testing.T) {
	adaptertest.Fails(t, redigo.New(new(redis.Pool)), backend.ErrRefused, "Dial or DialContext")
}

func ping(t *testing.T, conn redis.Conn) {
	t.Helper()
	defer conn.Close()
	_, err := conn.Do("PING")
	require.NoError(t, err)
}

// The pool has one connection, which the subscription must leave free.
func TestPoolStaysOpenUntilItsOwnerClosesIt(t *testing.T) {
	addr := redistest.Mini(t).Addr()
	pool := &redis.Pool{MaxIdle: 1, MaxActive: 1, Wait: true, Dial: func() (redis.Conn, error) { return redis.Dial("tcp", addr) }}
	store := redigo.New(pool)
	adaptertest.Use(t, store)
	ping(t, pool.Get())

	require.NoError(t, pool.Close())
	adaptertest.Fails(t, store, backend.ErrRefused, "closed pool")
}

// The wrapper hides the connection's methods for timeouts.
func TestWrappedConnectionsWork(t *testing.T) {
	addr := redistest.Mini(t).Addr()
	pool := &redis.Pool{MaxIdle: 8, Dial: func() (redis.Conn, error) {
		conn, err := redis.Dial("tcp", addr)
		return struct{ redis.Conn }{conn}, err
	}}
	defer pool.Close()
	adaptertest.Use(t, redigo.New(pool))
}

// The cluster has no pools, and has not been told to read its slots.
func TestClusterStaysOpenUntilItsOwnerClosesIt(t *testing.T) {
	cluster := &redisc.Cluster{StartupNodes: redistest.StartCluster(t).Addrs()}
	store := redigo.NewCluster(cluster)
	adaptertest.Use(t, store)
	ping(t, cluster.Get())

	require.NoError(t, cluster.Close())
	adaptertest.Fails(t, store, backend.ErrRefused, "redisc: closed")
}
