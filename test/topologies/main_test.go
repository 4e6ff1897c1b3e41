package topologies

import (
	"context"
	"flag"
	"net"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

const (
	// patience bounds every wait for something that must happen.
	patience = 45 * time.Second
	poll     = 20 * time.Millisecond
	// longTTL outlasts any test, so that only a release can free a key.
	longTTL = 5 * time.Minute
)

func TestMain(m *testing.M) {
	// The tests mostly wait for servers, so the number of cores is no guide.
	// The command line, which is parsed later, can still override this.
	_ = flag.Set("test.parallel", "10")
	logging.Disable()
	// These clients sleep before they read the slots again, even if they are closed.
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("github.com/redis/rueidis.(*call).DelayDo.func1"),
		goleak.IgnoreAnyFunction("github.com/redis/rueidis.(*clusterClient)._refresh.func2"),
		goleak.IgnoreAnyFunction("github.com/valkey-io/valkey-go.(*call).DelayDo.func1"),
		goleak.IgnoreAnyFunction("github.com/valkey-io/valkey-go.(*clusterClient)._refresh.func2"))
}

// slow is t.Parallel for a test that waits for seconds, as any does that starts
// a Cluster or sentinels.
func slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("waits for servers")
	}
	t.Parallel()
}

// eachAdapter runs a subtest for each adapter, all at once, and waits for them.
// With t.Parallel they would queue behind every other test, servers and all.
func eachAdapter(t *testing.T, test func(*testing.T, adapters.Adapter)) {
	t.Helper()
	var wg sync.WaitGroup
	for _, a := range adapters.All {
		wg.Go(func() { t.Run(a.Name, func(t *testing.T) { test(t, a) }) })
	}
	wg.Wait()
}

// noFailover keeps a Cluster from taking a busy or frozen node for a dead one.
var noFailover = []string{"--cluster-node-timeout", "300000"}

// calm is noFailover for sentinels.
func calm(s *redistest.Sentinel) *redistest.Sentinel {
	for _, sentinel := range s.Sentinels {
		sentinel.Do("SENTINEL", "SET", s.MasterName, "down-after-milliseconds", 300_000)
	}
	return s
}

func at(s *redistest.Server) adapters.Config {
	return adapters.Config{Addr: s.Addr, Password: s.Password, TLS: s.TLS}
}

// atName is like a DNS name for s. After a move, only new connections reach the other server.
func atName(s *redistest.Server) (cfg adapters.Config, move func(to *redistest.Server)) {
	var named atomic.Pointer[redistest.Server]
	named.Store(s)
	cfg = at(s)
	cfg.Dialer = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, named.Load().Addr)
	}
	return cfg, named.Store
}

func atCluster(c *redistest.Cluster) adapters.Config { return adapters.Config{Cluster: c.Addrs()} }

func atSentinel(s *redistest.Sentinel) adapters.Config {
	return adapters.Config{Sentinels: s.Addrs(), MasterName: s.MasterName}
}

// open returns a client with connections of its own.
func open(t *testing.T, a adapters.Adapter, cfg adapters.Config, opts ...redisstore.Option) *locker.Client {
	t.Helper()
	return clientOf(t, a.Open(t, cfg, opts...))
}

func clientOf(t *testing.T, b backend.Backend, opts ...locker.Option) *locker.Client {
	t.Helper()
	locks := locker.New(b, append(opts, locker.WithDefaults(locker.WithTTL(longTTL), locker.WithWait(2*patience)))...)
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

// lock takes a lock that lasts, at most, until the test's clean-up.
func lock(t *testing.T, locks *locker.Client, key string, opts ...locker.LockOption) *locker.Lock {
	t.Helper()
	l, err := locks.Lock(t.Context(), key, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Unlock() })
	return l
}

// try returns the error of one attempt on key, and keeps no lock.
func try(t *testing.T, locks *locker.Client, key string) error {
	return locks.Do(t.Context(), key, nothing, locker.WithWait(0))
}

func nothing(context.Context) error { return nil }

// async runs fn on a goroutine of its own.
func async[T any](fn func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- fn() }()
	return result
}

func receive[T any](t *testing.T, from <-chan T, what string) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(patience):
		t.Fatalf("waited %v for %s", patience, what)
		panic("unreachable")
	}
}

// eventually waits until check passes.
func eventually(t *testing.T, what string, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, poll, what)
}

func awaitWaiters(t *testing.T, locks *locker.Client, key string, n int) {
	t.Helper()
	eventually(t, "the queue of "+key, func(c *assert.CollectT) {
		info, err := locks.Inspect(t.Context(), key)
		require.NoError(c, err)
		assert.Equal(c, n, info.Waiters)
	})
}

func awaitGone(t *testing.T, s *redistest.Server, key string) {
	t.Helper()
	eventually(t, key+" to be freed", func(c *assert.CollectT) {
		n, err := s.Admin.Exists(t.Context(), key).Result()
		require.NoError(c, err)
		assert.Zero(c, n)
	})
}

// stat returns the number that follows name in a section of INFO, or 0.
func stat(t *testing.T, s *redistest.Server, section, name string) int {
	t.Helper()
	match := regexp.MustCompile(regexp.QuoteMeta(name) + `(\d+)`).FindStringSubmatch(s.Do("INFO", section).Val().(string))
	if match == nil {
		return 0
	}
	n, err := strconv.Atoi(match[1])
	require.NoError(t, err)
	return n
}
