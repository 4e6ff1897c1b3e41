package redisv9

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/store/connkit"
)

// go-redis cannot be asked for a new connection. It hands out each idle one first, and a silent
// one costs a read timeout, during which it counts against the pool. So the adapter makes a
// spare client from the same options, and [node] diverts our commands to that.

var _ redisstore.Redialer = (*conn)(nil)

func (c *conn) Redial(ctx context.Context, key string) error {
	switch {
	case c.cluster != nil:
		return c.cluster.redial(ctx, key)
	case c.plain != nil:
		return redial(ctx, c.plain)
	}
	return errors.ErrUnsupported
}

func redial(ctx context.Context, client *redis.Client) error {
	o := client.Options()
	var server atomic.Pointer[string] // that the spare's first connection led to
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := o.Dialer(ctx, network, addr)
		if err == nil && o.Addr == sentinelAddr {
			server.CompareAndSwap(nil, new(conn.RemoteAddr().String()))
		}
		return conn, err
	}
	spare := redis.NewClient(&redis.Options{
		Network: o.Network, Addr: o.Addr, Dialer: dial, DialTimeout: o.DialTimeout, TLSConfig: o.TLSConfig,
		Username: o.Username, Password: o.Password, CredentialsProvider: o.CredentialsProvider,
		CredentialsProviderContext: o.CredentialsProviderContext, StreamingCredentialsProvider: o.StreamingCredentialsProvider,
		Protocol: o.Protocol, DB: o.DB, OnConnect: o.OnConnect, ClientName: o.ClientName, DisableIdentity: true,

		PoolSize: sparePoolSize, MaxRetries: -1, DialerRetries: 1, ReadTimeout: -1, ContextTimeoutEnabled: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	keep := context.AfterFunc(ctx, func() { _ = spare.Close() })
	if err := spare.Ping(ctx).Err(); !keep() || err != nil {
		_ = spare.Close()
		return cmp.Or(err, ctx.Err())
	}
	nodeOf(client).spare.Use(spare, func() bool { return server.Load() != nil && hasMoved(o, *server.Load()) || answers(client) })
	return nil
}

// sentinelAddr is what the options of a Sentinel client have in place of an address.
const sentinelAddr = "FailoverClient"

// hasMoved reports whether a Sentinel client now dials another master. When the sentinels name
// one, go-redis closes only its own connections, and the old master goes on taking writes.
func hasMoved(o *redis.Options, master string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), connkit.RecoveryTime)
	defer cancel()
	conn, err := o.Dialer(ctx, o.Network, o.Addr)
	if err != nil {
		return false
	}
	defer conn.Close()
	return conn.RemoteAddr().String() != master
}

// sparePoolSize has room for all the batches that a store can have in flight.
const sparePoolSize = 64

// answers reports whether all of a client's idle connections answer, or it is closed.
// Those that do not are closed by their timeout.
func answers(client *redis.Client) bool {
	ctx, cancel := context.WithTimeout(context.Background(), connkit.RecoveryTime)
	defer cancel()
	hasty := client.WithTimeout(connkit.RecoveryTime)
	var failed atomic.Bool
	note := func(err error) {
		if err != nil && !errors.Is(err, redis.ErrClosed) {
			failed.Store(true)
		}
	}
	var pings sync.WaitGroup
	alone, piped := idleConns(client)
	for range max(alone, 1) {
		pings.Go(func() { note(hasty.Ping(ctx).Err()) })
	}
	for range piped {
		pings.Go(func() {
			pipe := hasty.Pipeline()
			pipe.Ping(ctx)
			_, err := pipe.Exec(ctx)
			note(err)
		})
	}
	pings.Wait()
	return !failed.Load()
}

// idleConns counts the idle connections for lone commands, and those for pipelines.
func idleConns(client redis.UniversalClient) (alone, piped uint32) {
	stats := client.PoolStats()
	if stats.PipelineStats != nil {
		piped = stats.PipelineStats.IdleConns
	}
	return stats.IdleConns, piped
}
