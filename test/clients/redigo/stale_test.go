package redigo_test

import (
	"testing"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redigo"
)

const idle = 16

// firstAttemptSucceeds has the server close a pool's worth of idle connections.
func firstAttemptSucceeds(t *testing.T, server *redistest.Server, get func() redis.Conn, b backend.Backend) {
	t.Helper()
	conns := make([]redis.Conn, idle)
	for i := range conns {
		conns[i] = get()
		_, err := conns[i].Do("EXISTS", "key")
		require.NoError(t, err)
	}
	for _, conn := range conns {
		require.NoError(t, conn.Close())
	}
	require.GreaterOrEqual(t, server.Do("CLIENT", "KILL", "TYPE", "normal").Val(), int64(idle))

	locks := locker.New(b)
	defer locks.Close()
	l, err := locks.TryLock(t.Context(), "key")
	require.NoError(t, err)
	require.NoError(t, l.Unlock())
}

func TestIdleConnectionsThatTheServerClosedCostNoAttempt(t *testing.T) {
	for name, wrap := range map[string]func(redis.Conn) redis.Conn{
		"plain":   func(conn redis.Conn) redis.Conn { return conn },
		"wrapped": func(conn redis.Conn) redis.Conn { return struct{ redis.Conn }{conn} },
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			pool := &redis.Pool{MaxIdle: idle, Dial: func() (redis.Conn, error) {
				conn, err := redis.Dial("tcp", server.Addr)
				return wrap(conn), err
			}}
			defer pool.Close()
			firstAttemptSucceeds(t, server, pool.Get, redigo.New(pool))
		})
	}
	t.Run("Cluster", func(t *testing.T) {
		server := redistest.StartClusterNode(t)
		cluster := &redisc.Cluster{StartupNodes: []string{server.Addr}, CreatePool: func(addr string, _ ...redis.DialOption) (*redis.Pool, error) {
			return &redis.Pool{MaxIdle: idle, Dial: func() (redis.Conn, error) { return redis.Dial("tcp", addr) }}, nil
		}}
		defer cluster.Close()
		require.NoError(t, cluster.Refresh())
		firstAttemptSucceeds(t, server, cluster.Get, redigo.NewCluster(cluster))
	})
}
