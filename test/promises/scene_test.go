package promises

import (
	"context"
	"hash/crc32"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/redistest"
)

const (
	key = "stock:42"

	// patience bounds the wait for anything that must happen.
	patience = 20 * time.Second
	// longTTL outlasts a test, and so does the time to its first renewal.
	longTTL = 10 * time.Minute
	// shortTTL is for leases that a test waits out. A tenth of it, the margin by
	// which a holder is told first, is still far more than scheduling noise.
	shortTTL = 3 * time.Second
)

// modes are the ways to hold a key. An exclusive rival waits for each of them.
var modes = map[string]locker.LockOption{
	"exclusive": locker.Exclusive(),
	"shared":    locker.Shared(),
	"permits":   locker.WithPermits(2),
}

// usualTimeout restores the library's default, for tests in which requests must
// time out, or Close must give up.
var usualTimeout = locker.WithOperationTimeout(2 * time.Second)

// scene is a server, a proxy in front of it, and the adapter under test. Its
// clients default to longTTL, and have patience with each request, so that a
// busy machine is not taken for a fault. Its methods are for the test's own
// goroutine.
type scene struct {
	t       *testing.T
	adapter adapters.Adapter
	server  *redistest.Server
	proxy   *faultproxy.Proxy
	// rival uses another adapter, and is not behind the proxy.
	rival *locker.Client

	clients []*locker.Client
	locks   []*locker.Lock
}

// play runs test in a new scene.
func play(t *testing.T, adapter adapters.Adapter, test func(*testing.T, *scene)) {
	playOn(t, redistest.Start(t), adapter, test)
}

func playOn(t *testing.T, server *redistest.Server, adapter adapters.Adapter, test func(*testing.T, *scene)) {
	s := &scene{t: t, adapter: adapter, server: server}
	s.proxy = faultproxy.Start(t, s.server.Addr)
	defer s.end()
	t.Log("on", adapter.Name)
	s.rival = s.clientOn(s.nthAdapter(1).Open(t, adapters.Config{Addr: s.server.Addr}))
	s.inspect() // loads the script, without which a held request cannot run
	test(t, s)
}

// end closes the scene's locks and clients. t.Cleanup would not do: it would stop a
// restarted server first, and the clients would then wait for that server.
func (s *scene) end() {
	s.proxy.SetLatency(0)
	s.proxy.Unsilence()
	s.proxy.Up()
	for _, lock := range s.locks {
		_ = lock.Unlock() // many are lost on purpose
	}
	for _, c := range s.clients {
		_ = c.Close()
	}
}

// slow marks a test that waits for many seconds, or keeps the cores busy.
func slow(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
}

// anyAdapter picks an adapter by the test's name, so that all have their share
// of the tests and each test always has the same.
func anyAdapter(t *testing.T) adapters.Adapter {
	return adapters.All[crc32.ChecksumIEEE([]byte(t.Name()))%uint32(len(adapters.All))]
}

// eachAdapter is all the adapters, or just one in a short run.
func eachAdapter(t *testing.T) []adapters.Adapter {
	if testing.Short() {
		return []adapters.Adapter{anyAdapter(t)}
	}
	return adapters.All
}

// onEachAdapter runs test once for each adapter, alongside other tests. It is
// for what depends on the Redis client: connections, errors and subscriptions.
func onEachAdapter(t *testing.T, test func(*testing.T, *scene)) {
	t.Parallel()
	for _, adapter := range eachAdapter(t) {
		t.Run(adapter.Name, func(t *testing.T) {
			t.Parallel()
			play(t, adapter, test)
		})
	}
}

// aloneOnEachAdapter is onEachAdapter for a test that keeps the cores busy, or
// that looks at the whole process.
func aloneOnEachAdapter(t *testing.T, test func(*testing.T, *scene)) {
	for _, adapter := range eachAdapter(t) {
		t.Run(adapter.Name, func(t *testing.T) { play(t, adapter, test) })
	}
}

// onEachCase is onEachAdapter for each row of a table.
func onEachCase[C any](t *testing.T, cases map[string]C, test func(*testing.T, *scene, C)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			onEachAdapter(t, func(t *testing.T, s *scene) { test(t, s, c) })
		})
	}
}

// onOneAdapter runs test alongside other tests. It is for what depends only on
// the core and the script.
func onOneAdapter(t *testing.T, test func(*testing.T, *scene)) {
	t.Parallel()
	play(t, anyAdapter(t), test)
}

// onEachCaseOnce is onOneAdapter for each row of a table.
func onEachCaseOnce[C any](t *testing.T, cases map[string]C, test func(*testing.T, *scene, C)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			onOneAdapter(t, func(t *testing.T, s *scene) { test(t, s, c) })
		})
	}
}

// nthAdapter returns the nth adapter after the one under test, wrapping around.
func (s *scene) nthAdapter(n int) adapters.Adapter {
	own := slices.IndexFunc(adapters.All, func(a adapters.Adapter) bool { return a.Name == s.adapter.Name })
	return adapters.All[(own+n)%len(adapters.All)]
}

// store opens the adapter under test behind the proxy. The store has met the
// server, so its next script runs the first time that it is sent.
func (s *scene) store(opts ...redisstore.Option) *redisstore.Store {
	store := s.adapter.Open(s.t, adapters.Config{Addr: s.proxy.Addr}, opts...)
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	_, _ = store.Features().Inspect(ctx, backend.InspectRequest{Key: "unused"}) // some tests have broken the server
	return store
}

// client returns a client on the adapter under test, behind the proxy.
func (s *scene) client(opts ...locker.Option) *locker.Client {
	return s.clientOn(s.store(), opts...)
}

// fleet returns n clients that are not behind the proxy, on the adapters in turn.
func (s *scene) fleet(n int, opts ...locker.Option) []*locker.Client {
	clients := make([]*locker.Client, n)
	for i := range clients {
		clients[i] = s.clientOn(s.nthAdapter(i).Open(s.t, adapters.Config{Addr: s.server.Addr}), opts...)
	}
	return clients
}

func (s *scene) clientOn(b backend.Backend, opts ...locker.Option) *locker.Client {
	defaults := []locker.Option{
		locker.WithDefaults(locker.WithTTL(longTTL), locker.WithWait(patience)),
		locker.WithOperationTimeout(patience),
	}
	c := locker.New(b, append(defaults, opts...)...)
	s.clients = append(s.clients, c)
	return c
}

// hold takes key, which must be free, until the test ends at the latest.
func (s *scene) hold(c *locker.Client, opts ...locker.LockOption) *locker.Lock {
	s.t.Helper()
	return s.keep(outcomeOf(c.TryLock(s.t.Context(), key, opts...)))
}

// keep requires a lock, and unlocks it when the test ends.
func (s *scene) keep(o outcome) *locker.Lock {
	s.t.Helper()
	require.NoError(s.t, o.err)
	s.locks = append(s.locks, o.lock)
	return o.lock
}

// outcome is what a call for a lock returned.
type outcome struct {
	lock *locker.Lock
	err  error
}

func outcomeOf(lock *locker.Lock, err error) outcome { return outcome{lock, err} }

// request calls Lock on key in the background.
func request(ctx context.Context, c *locker.Client, opts ...locker.LockOption) <-chan outcome {
	return inBackground(func() outcome { return outcomeOf(c.Lock(ctx, key, opts...)) })
}

// enqueue is request, and returns once the call has its place in the queue.
func (s *scene) enqueue(ctx context.Context, c *locker.Client, opts ...locker.LockOption) <-chan outcome {
	s.t.Helper()
	ahead := s.inspect().Waiters
	pending := request(ctx, c, opts...)
	s.awaitWaiters(ahead + 1)
	return pending
}

// granted waits for a request, which must get its lock.
func (s *scene) granted(pending <-chan outcome) *locker.Lock {
	s.t.Helper()
	return s.keep(receive(s.t, pending))
}

func (s *scene) inspect() locker.Info {
	s.t.Helper()
	info, err := s.rival.Inspect(s.t.Context(), key)
	require.NoError(s.t, err)
	return info
}

// taken reports whether key exists in Redis.
func (s *scene) taken() bool {
	s.t.Helper()
	return s.server.Do("EXISTS", key).Val() == int64(1)
}

func (s *scene) ttlOf(name string) time.Duration {
	s.t.Helper()
	ttl, err := s.server.Admin.PTTL(s.t.Context(), name).Result()
	require.NoError(s.t, err)
	return ttl
}

func (s *scene) keys() []string {
	s.t.Helper()
	names, err := s.server.Do("KEYS", "*").StringSlice()
	require.NoError(s.t, err)
	return names
}

// requireHolders requires that these locks, in the order of their grants, and
// no others hold key: in Redis, and as far as they know themselves.
func (s *scene) requireHolders(locks ...*locker.Lock) {
	s.t.Helper()
	var want, got []int64
	for _, lock := range locks {
		require.NoError(s.t, context.Cause(lock.Context()))
		want = append(want, lock.Fence())
	}
	for _, holder := range s.inspect().Holders {
		got = append(got, holder.Fence)
	}
	require.Equal(s.t, want, got, "the holders' fences")
}

// count returns a counter of the requests that m matches from now on.
func (s *scene) count(m faultproxy.Match) *atomic.Int64 {
	var n atomic.Int64
	s.proxy.Before(m, func(faultproxy.Command) { n.Add(1) })
	return &n
}

func (s *scene) requireBusy(c *locker.Client, opts ...locker.LockOption) {
	s.t.Helper()
	_, err := c.TryLock(s.t.Context(), key, opts...)
	require.ErrorIs(s.t, err, locker.ErrBusy)
}

func (s *scene) awaitFree() {
	s.t.Helper()
	until(s.t, "the key is free", func() bool { return !s.taken() })
}

func (s *scene) awaitWaiters(n int) {
	s.t.Helper()
	until(s.t, "the queue has the length expected", func() bool { return s.inspect().Waiters == n })
}

func (s *scene) awaitSubscriptions(n int) {
	s.t.Helper()
	until(s.t, "the subscriptions are as many as expected", func() bool { return s.proxy.Subscribed() == n })
}

// channels returns the channels that match pattern and have a subscriber.
func (s *scene) channels(pattern string) []string {
	s.t.Helper()
	names, err := s.server.Admin.PubSubChannels(s.t.Context(), pattern).Result()
	require.NoError(s.t, err)
	return names
}

func (s *scene) awaitWakeChannels(n int) {
	s.t.Helper()
	until(s.t, "as many clients listen as expected", func() bool { return len(s.channels("*:wake:*")) == n })
}
