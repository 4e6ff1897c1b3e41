package redisv9_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestNilClientIsInvalid(t *testing.T) {
	for _, client := range []redis.UniversalClient{nil, (*redis.Client)(nil), (*redis.ClusterClient)(nil)} {
		adaptertest.Fails(t, redisv9.New(client), locker.ErrInvalid, "client is nil")
	}
}

func TestClientStaysOpenUntilItsOwnerClosesIt(t *testing.T) {
	for _, protocol := range []int{2, 3} {
		rdb := redis.NewClient(&redis.Options{Addr: redistest.Mini(t).Addr(), Protocol: protocol, PoolSize: 1})
		store := redisv9.New(rdb)
		adaptertest.Use(t, store)
		require.NoError(t, rdb.Ping(t.Context()).Err())

		require.NoError(t, rdb.Close())
		adaptertest.Fails(t, store, backend.ErrRefused, "client is closed")
	}
}

func TestClusterClientStaysOpenUntilItsOwnerClosesIt(t *testing.T) {
	t.Parallel()
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{redistest.StartClusterNode(t).Addr}})
	store := redisv9.New(rdb)
	adaptertest.Use(t, store)
	require.NoError(t, rdb.Ping(t.Context()).Err())

	require.NoError(t, rdb.Close())
	adaptertest.Fails(t, store, locker.ErrUnavailable, "client is closed")
}

func TestClusterClientThatReadsFromReplicasLocksOnMasters(t *testing.T) {
	t.Parallel()
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: redistest.StartClusterWithReplicas(t).Addrs(), RouteRandomly: true})
	defer rdb.Close()
	adaptertest.Use(t, redisv9.New(rdb))
	adaptertest.Use(t, redisv9.New(rdb, redisstore.WithReplicas(1)))
}

func TestWrappedClientWorksButCannotWaitForReplicas(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: redistest.Mini(t).Addr()})
	defer rdb.Close()
	wrapped := struct{ redis.UniversalClient }{rdb}
	adaptertest.Use(t, redisv9.New(wrapped))
	adaptertest.Fails(t, redisv9.New(wrapped, redisstore.WithReplicas(1)), locker.ErrInvalid, "WithReplicas needs")
}

// closedOnce fails its first command as go-redis does when Sentinel names a new
// master during a connection's handshake.
type closedOnce struct {
	*redis.Client
	failed atomic.Bool
}

func (c *closedOnce) Process(ctx context.Context, cmd redis.Cmder) error {
	if !c.failed.Swap(true) {
		return redis.ErrClosed
	}
	return c.Client.Process(ctx, cmd)
}

func TestClosedConnectionIsNotTakenForAClosedClient(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: redistest.Mini(t).Addr()})
	defer rdb.Close()
	adaptertest.Use(t, redisv9.New(&closedOnce{Client: rdb}))
}
