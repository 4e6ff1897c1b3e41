package topologies

import (
	"context"
	"crypto/rand"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	redigoredis "github.com/gomodule/redigo/redis"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/quorum"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/election"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redigo"
	"github.com/locker/locker/redisv9"
)

// Some services fail over by moving a DNS name, and leave the old master running
// as a replica, with its connections.
func TestClientFollowsANameThatMovesToTheNewMaster(t *testing.T) {
	t.Parallel()
	old := redistest.Start(t)
	next := old.StartReplica()
	cfg, moveName := atName(old)
	clients, held := make(map[string]*locker.Client), make(map[string]*locker.Lock)
	for _, a := range adapters.All {
		locks := open(t, a, cfg)
		contend(t, []*locker.Client{locks}, numbered(a.Name, 64)) // it opens several connections
		clients[a.Name], held[a.Name] = locks, lock(t, locks, a.Name)
	}
	old.WaitForReplica(next)

	// The old master has lost the locks, and has yet to hear of them again.
	next.Promote()
	old.Do("FLUSHALL")
	cutOffReplicas(next)
	old.ReplicaOf(next.Addr)
	moveName(next)

	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		require.NoError(t, held[a.Name].Extend(t.Context(), longTTL))
		require.NoError(t, held[a.Name].Unlock())
		require.Zero(t, next.Admin.Exists(t.Context(), a.Name).Val())
		require.ErrorContains(t, try(t, clients[a.Name], a.Name), "lock delay: the server took over in a failover")
	})
}

func TestFirstAttemptSucceedsAfterTheServerClosedIdleConnections(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, a := range adapters.All {
		locks := open(t, a, at(server))
		contend(t, []*locker.Client{locks}, numbered(a.Name, 64))
		server.Do("CLIENT", "KILL", "TYPE", "normal")
		l, err := locks.TryLock(t.Context(), a.Name)
		require.NoError(t, err, a.Name)
		require.NoError(t, l.Unlock(), a.Name)
	}
}

// fillPool has a store open a dozen connections, where its client has a pool.
func fillPool(t *testing.T, locks *locker.Client, proxy *faultproxy.Proxy) {
	proxy.SetLatency(200 * time.Millisecond)
	defer proxy.SetLatency(0)
	var calls sync.WaitGroup
	for _, key := range numbered(rand.Text(), 1500) {
		calls.Go(func() { _ = try(t, locks, key) })
	}
	calls.Wait()
}

// holdThrough takes a lock of the default TTL, and requires that it is renewed after the fault.
func holdThrough(t *testing.T, store backend.Backend, key string, fault func(*locker.Client)) {
	renewals := make(chan time.Time, 100)
	locks := locker.New(store, locker.WithHook(func(_ context.Context, e locker.Event) {
		if e.Kind == locker.EventRenew && e.Err == nil && e.Key == key {
			renewals <- time.Now()
		}
	}))
	defer locks.Close()
	l := lock(t, locks, key)
	fault(locks)
	for since, renewed := time.Now(), false; !renewed; {
		select {
		case at := <-renewals:
			renewed = at.After(since)
		case <-l.Context().Done():
			require.NoError(t, context.Cause(l.Context()))
		}
	}
	require.NoError(t, l.Unlock())
}

func TestLocksAndCallsGetPastSilentConnections(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	server.WaitForReplica(server.StartReplica())
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		for name, c := range map[string]struct {
			poolSize int
			opts     []redisstore.Option
		}{"defaults": {}, "a small pool": {poolSize: 3}, "WithReplicas": {opts: []redisstore.Option{oneReplica}}} {
			t.Run(name, func(t *testing.T) {
				proxy := faultproxy.Start(t, server.Addr)
				store := a.Open(t, adapters.Config{Addr: proxy.Addr, PoolSize: c.poolSize}, c.opts...)
				holdThrough(t, store, t.Name(), func(locks *locker.Client) {
					fillPool(t, locks, proxy)
					proxy.SilenceExisting()
				})
			})
		}
	})
}

// The timeout is twice the default, for a busy machine, and still under those of the clients.
func TestTryLockGetsPastAConnectionThatANATHasForgotten(t *testing.T) {
	slow(t)
	servers := []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		for _, c := range []struct{ nodes, earlierCalls int }{{1, 0}, {1, 1}, {1, 100}, {3, 1}} {
			var proxies []*faultproxy.Proxy
			var nodes []backend.Backend
			for _, server := range servers[:c.nodes] {
				proxy := faultproxy.Start(t, server.Addr)
				proxies, nodes = append(proxies, proxy), append(nodes, a.Open(t, adapters.Config{Addr: proxy.Addr}))
			}
			store := nodes[0]
			if c.nodes > 1 {
				majority, err := quorum.New(nodes)
				require.NoError(t, err)
				store = majority
			}
			locks := clientOf(t, store, locker.WithOperationTimeout(4*time.Second))
			for range c.earlierCalls {
				require.NoError(t, locks.Do(t.Context(), a.Name, nothing))
			}
			for _, proxy := range proxies {
				proxy.SilenceExisting()
			}
			require.NoError(t, try(t, locks, a.Name), "%+v", c)
		}
	})
}

func TestRenewalsGetPastAPoolThatTheApplicationHasFilled(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 1})
	defer rdb.Close()
	pool := &redigoredis.Pool{MaxActive: 1, Dial: func() (redigoredis.Conn, error) { return redigoredis.Dial("tcp", server.Addr) }}
	defer pool.Close()

	holdThrough(t, redisv9.New(rdb), "go-redis", func(*locker.Client) {
		conn := rdb.Conn()
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, conn.Ping(t.Context()).Err())
	})
	holdThrough(t, redigo.New(pool), "redigo", func(*locker.Client) {
		eventually(t, "the pool's connection", func(c *assert.CollectT) {
			conn := pool.Get()
			t.Cleanup(func() { _ = conn.Close() })
			require.NoError(c, conn.Err())
		})
	})
}

func TestSubscriptionMakesRoomInABlockingPoolOfOne(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	server.WaitForReplica(server.StartReplica())
	holdThrough(t, adapters.Rueidis.Open(t, adapters.Config{Addr: server.Addr, PoolSize: 1}, oneReplica), "key", func(*locker.Client) {
		eventually(t, "the subscription", func(c *assert.CollectT) {
			assert.NotEmpty(c, server.Admin.PubSubChannels(t.Context(), "*").Val())
		})
	})
}

// The subscription has one place in the pool, and an attempt that waits for replicas takes the other.
func TestRenewalsGetPastABlockingPoolThatIsFullOfSilentConnections(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	server.WaitForReplica(server.StartReplica())
	proxy := faultproxy.Start(t, server.Addr)
	holdThrough(t, adapters.Rueidis.Open(t, adapters.Config{Addr: proxy.Addr, PoolSize: 2}, oneReplica), "key", func(locks *locker.Client) {
		eventually(t, "the subscription", func(c *assert.CollectT) { assert.Positive(c, proxy.Subscribed()) })
		require.NoError(t, try(t, locks, "another key")) // this leaves an idle connection in the pool
		proxy.SilenceExisting()
		_ = try(t, locks, "another key")
	})
}

// The client takes a round trip to put a connection back in its pool. A subscription that
// tries again meanwhile finds the pool empty at first, and then finds that connection.
func TestSubscriptionLeavesRenewalsTheirConnectionWhileNoOtherCanBeMade(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	server.WaitForReplica(server.StartReplica())
	proxy := faultproxy.Start(t, server.Addr)
	var full atomic.Bool
	var refusals atomic.Int32
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		if full.Load() {
			time.Sleep(250 * time.Millisecond)
			refusals.Add(1)
			return nil, syscall.ECONNRESET
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	l := lock(t, open(t, adapters.Rueidis, adapters.Config{Addr: proxy.Addr, Dialer: dial}, oneReplica), "key")
	full.Store(true)
	defer full.Store(false)
	proxy.SetLatency(200 * time.Millisecond)

	// A machine that is very slow may let the subscription in before the server is full.
	eventually(t, "the subscription to be made, or to fail several times", func(c *assert.CollectT) {
		assert.True(c, refusals.Load() > 3 || proxy.Subscribed() > 0)
	})
	eventually(t, "a renewal", func(c *assert.CollectT) { assert.NoError(c, l.Extend(t.Context(), longTTL)) })
}

func TestAStandbyOutlastsLoginsThatFailAndANewCallDoesNot(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	leader := open(t, adapters.GoRedis, at(server))
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		server.Do("ACL", "SETUSER", a.Name, "on", ">secret", "~*", "&*", "+@all")
		term, locks := lock(t, leader, a.Name), open(t, a, adapters.Config{Addr: server.Addr, Username: a.Name, Password: "secret"})
		led := async(func() error { return election.New(locks, a.Name, "standby").Run(t.Context(), nothing) })
		awaitWaiters(t, leader, a.Name, 1)

		server.Do("ACL", "SETUSER", a.Name, "off")
		server.Do("CLIENT", "KILL", "USER", a.Name)
		_, err := locks.Lock(t.Context(), a.Name)
		require.ErrorIs(t, err, locker.ErrRefused)
		time.Sleep(3 * backend.HeartbeatInterval / 2)
		server.Do("ACL", "SETUSER", a.Name, "on")

		require.NoError(t, term.Unlock())
		require.NoError(t, receive(t, led, "the standby's term"))
	})
}
