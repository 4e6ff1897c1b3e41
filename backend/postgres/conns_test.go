package postgres_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/pgtest"
)

// behindProxy gives the site a store that calls connected for each new connection.
func (s *site) behindProxy(connected func(*faultproxy.Proxy, *pgx.Conn)) *faultproxy.Proxy {
	proxy := faultproxy.StartPostgres(s.t, s.server.Addr)
	cfg, err := pgxpool.ParseConfig(pgtest.URL(proxy.Addr))
	require.NoError(s.t, err)
	cfg.AfterConnect = func(_ context.Context, conn *pgx.Conn) error {
		connected(proxy, conn)
		return nil
	}
	pool, err := pgxpool.NewWithConfig(s.ctx, cfg)
	require.NoError(s.t, err)
	s.t.Cleanup(pool.Close)
	s.store = s.openPool(pool)
	return proxy
}

// renewUnknown submits a renewal, to which the store's answer is ErrLost.
func (s *site) renewUnknown(ctx context.Context) <-chan error {
	result := make(chan error, 1)
	s.store.Features().Batch.Extend(ctx, []backend.ExtendRequest{{Key: "k", Token: "T", TTL: long}},
		func(_ int, err error) { result <- err })
	return result
}

func TestRequestsThatNoConnectionIsFreeForCanBeWithdrawn(t *testing.T) {
	slow(t)
	s := newSite(t)
	s.execIn(s.begin(pgx.ReadCommitted), "LOCK leases")
	for n := range int64(postgres.RenewalConns) {
		s.renewUnknown(s.ctx)
		s.await("a connection is stuck", func() bool { return s.stuck() > n })
	}

	ctx, cancel := context.WithTimeout(s.ctx, time.Second)
	defer cancel()
	err := s.store.Extend(ctx, backend.ExtendRequest{Key: "k", Token: "T", TTL: long})
	require.ErrorIs(t, err, backend.ErrNotApplied)
}

func TestASlowStatementOutlastsItsDeadlineAndKeepsItsConnection(t *testing.T) {
	slow(t)
	t.Parallel()
	for name, c := range map[string]struct {
		setting string // of the role
		takes   time.Duration
	}{
		"as a rule":                   {"work_mem = '8MB'", 4 * time.Second},
		"under another role":          {"role = pg_read_all_settings", 4 * time.Second},
		"if the server does not tell": {"track_activities = off", 3 * time.Second / 2},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.store = s.open(s.role("GRANT USAGE ON SCHEMA locker TO PUBLIC", "GRANT EXECUTE ON FUNCTION locker.apply TO PUBLIC", "GRANT pg_read_all_settings TO app"))
			s.exec(`ALTER ROLE "` + s.schema + `" SET ` + c.setting)
			s.inspect("k")
			blocker := s.begin(pgx.ReadCommitted)
			s.execIn(blocker, "LOCK leases")
			ctx, cancel := context.WithTimeout(s.ctx, time.Second)
			defer cancel()
			renewal := s.renewUnknown(ctx)

			time.Sleep(c.takes)
			assert.LessOrEqual(t, s.connections(), int64(2), "the slow one, and one that checks on it")
			require.NoError(t, blocker.Commit(s.ctx))
			require.ErrorIs(t, receive(t, renewal), backend.ErrLost)
		})
	}
}

// crowd has the store make several connections.
func (s *site) crowd(connections int64) {
	blocker := s.begin(pgx.ReadCommitted)
	s.execIn(blocker, "LOCK leases")
	for n := range connections {
		go func() { _ = s.store.Release(s.ctx, backend.ReleaseRequest{Key: rand.Text(), Token: "T"}) }()
		s.await("a connection is stuck", func() bool { return s.stuck() > n })
	}
	require.NoError(s.t, blocker.Commit(s.ctx))
	s.await("the statements have ended", func() bool { return s.store.ConnsInUse() == 0 })
}

func TestACallGetsPastSilentConnections(t *testing.T) {
	slow(t)
	s := newSite(t)
	proxy := faultproxy.StartPostgres(t, s.server.Addr)
	s.store = s.open(pgtest.URL(proxy.Addr))
	s.crowd(3)
	proxy.SilenceExisting()

	lock, err := s.client(s.store, locker.WithOperationTimeout(5*time.Second)).TryLock(s.ctx, "k")
	require.NoError(t, err)
	require.NoError(t, lock.Unlock())
	s.await("the silent ones are closed", func() bool { return s.connections() == 1 })
}

// holdThrough takes a lock of the default TTL, and requires that it is renewed after the fault.
func (s *site) holdThrough(store *postgres.Store, fault func()) {
	renewals := make(chan time.Time, 100)
	locks := locker.New(store, locker.WithHook(func(_ context.Context, e locker.Event) {
		if e.Kind == locker.EventRenew && e.Err == nil {
			renewals <- time.Now()
		}
	}))
	defer locks.Close()
	lock, err := locks.Lock(s.ctx, "k")
	require.NoError(s.t, err)
	fault()
	for since, renewed := time.Now(), false; !renewed; {
		select {
		case at := <-renewals:
			renewed = at.After(since)
		case <-lock.Context().Done():
			require.NoError(s.t, context.Cause(lock.Context()))
		}
	}
	require.NoError(s.t, lock.Unlock())
}

func (s *site) awaitListener() {
	s.await("the store listens", func() bool {
		return s.number("SELECT count(*) FROM pg_stat_activity WHERE application_name = $1 AND query LIKE 'LISTEN%'", s.schema) == 1
	})
}

func TestRenewalsComeFirstWhenNoNewConnectionCanBeMade(t *testing.T) {
	slow(t)
	t.Parallel()
	for name, fault := range map[string]func(s *site, role string){
		"the password changes":     func(s *site, role string) { s.exec("ALTER ROLE " + role + " PASSWORD 'another'") },
		"the role is at its limit": func(s *site, role string) { s.exec("ALTER ROLE " + role + " CONNECTION LIMIT 1") },
		"only the listener's is left": func(s *site, role string) {
			s.awaitListener()
			s.exec("ALTER ROLE " + role + " PASSWORD 'another'")
			s.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1 AND query NOT LIKE 'LISTEN%'", s.schema)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.holdThrough(s.open(s.role(leastPrivileges...)), func() { fault(s, `"`+s.schema+`"`) })
		})
	}
}

func TestRenewalsTakeTheListenersConnectionWhileLoginsHang(t *testing.T) {
	slow(t)
	s := newSite(t)
	proxy := faultproxy.StartPostgres(t, s.server.Addr)
	s.holdThrough(s.open(pgtest.URL(proxy.Addr)+"&connect_timeout=60"), func() {
		s.awaitListener()
		hole := faultproxy.StartPostgres(t, s.server.Addr)
		hole.Silence()
		proxy.Retarget(hole.Addr)
		s.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1 AND query NOT LIKE 'LISTEN%'", s.schema)
	})
}

func TestASilentRequestWithTimeToSpareHoldsUpNoRenewal(t *testing.T) {
	slow(t)
	s := newSite(t)
	proxy := faultproxy.StartPostgres(t, s.server.Addr)
	s.store = s.open(pgtest.URL(proxy.Addr), postgres.WithMaxConns(2), postgres.WithLockDelay(0))
	ctx, cancel := context.WithTimeout(s.ctx, long)
	defer cancel()
	s.holdThrough(s.store, func() {
		proxy.SilenceExisting()
		go func() { _, _ = s.store.Acquire(ctx, wish("other", exclusive)) }()
	})
}

func TestRenewalsReachTheSecondHostWhenTheFirstGoesSilent(t *testing.T) {
	slow(t)
	t.Parallel()
	for _, limit := range []int{2, 8} {
		t.Run(fmt.Sprint(limit, " connections"), func(t *testing.T) {
			s := newSite(t)
			first := faultproxy.StartPostgres(t, s.server.Addr)
			s.holdThrough(s.open(pgtest.URL(first.Addr, s.server.Addr)+"&connect_timeout=60", postgres.WithMaxConns(limit)), func() {
				s.awaitListener()
				first.Silence()
			})
		})
	}
}

func TestAStoreThatOnlyHoldsLocksHasTwoConnections(t *testing.T) {
	slow(t)
	s := newSite(t)
	s.crowd(4)
	locks := s.client(s.store)
	for i := range 100 {
		lock, err := locks.Lock(s.ctx, strconv.Itoa(i))
		require.NoError(t, err)
		defer lock.Unlock()
	}
	s.awaitListener()
	s.await("the store is at rest", func() bool { return s.connections() == 2 })
}

func TestConnectionsStayWithinTheLimitWhileTheStandbyIsDown(t *testing.T) {
	const limit = 4
	s := ownSite(t)
	s.server.Exec("ALTER SYSTEM SET synchronous_standby_names = 'missing'")
	s.server.Exec("SELECT pg_reload_conf()")
	locks := locker.New(s.open(s.server.URL(), postgres.WithMaxConns(limit)), locker.WithOperationTimeout(time.Second))
	defer locks.Close()

	ctx, cancel := context.WithTimeout(s.ctx, 6*time.Second)
	defer cancel()
	var callers sync.WaitGroup
	defer callers.Wait()
	for i := range 512 {
		callers.Go(func() {
			for ctx.Err() == nil {
				_ = locks.Do(ctx, strconv.Itoa(i), func(context.Context) error { return nil })
			}
		})
	}
	for ; ctx.Err() == nil; time.Sleep(10 * tick) {
		require.LessOrEqual(t, s.connections(), int64(limit))
	}
	assert.Positive(t, s.number("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
}

func TestAWaiterOutlastsLoginsThatFailAndANewCallDoesNot(t *testing.T) {
	slow(t)
	s := newSite(t)
	// The server shows a waiter before its client has the answer. Until then the call counts as new.
	var answered atomic.Bool
	holder := s.take(wish("k", exclusive))
	locks := s.client(s.open(s.role(leastPrivileges...)), locker.WithHook(func(_ context.Context, e locker.Event) {
		if e.Kind == locker.EventAttempt {
			answered.Store(true)
		}
	}))
	served := make(chan error, 1)
	go func() { served <- locks.Do(s.ctx, "k", func(context.Context) error { return nil }) }()
	s.await("it waits", func() bool { return answered.Load() && s.inspect("k").Waiters == 1 })

	s.exec(`ALTER ROLE "` + s.schema + `" PASSWORD 'another'`)
	s.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1", s.schema)
	_, err := locks.Lock(s.ctx, "k")
	require.ErrorIs(t, err, locker.ErrRefused)
	time.Sleep(3 * backend.HeartbeatInterval / 2)
	s.exec(`ALTER ROLE "` + s.schema + `" PASSWORD 'secret'`)

	s.release(holder)
	require.NoError(t, receive(t, served))
}

// With sslmode=prefer, the driver follows any failure over TLS with a try in plain text.
func TestARefusalCountsOnlyIfNoOtherWayInMayRecover(t *testing.T) {
	s := newSite(t)
	url := s.role(leastPrivileges...)
	s.exec(`ALTER ROLE "` + s.schema + `" SET default_transaction_read_only = on`)
	cfg, err := pgxpool.ParseConfig(url)
	require.NoError(t, err)
	cfg.ConnConfig.Fallbacks = []*pgconn.FallbackConfig{{Host: cfg.ConnConfig.Host, Port: cfg.ConnConfig.Port}}
	// The second try comes from an address that pg_hba.conf does not have.
	var dials atomic.Int64
	cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		from := &net.TCPAddr{IP: net.IPv4(127, 0, 0, byte(2-dials.Add(1)%2))}
		return (&net.Dialer{LocalAddr: from}).DialContext(ctx, network, addr)
	}
	pool, err := pgxpool.NewWithConfig(s.ctx, cfg)
	require.NoError(t, err)
	defer pool.Close()

	_, err = s.openPool(pool).Acquire(s.ctx, wish("k", exclusive))
	require.ErrorIs(t, err, backend.ErrNotApplied)
	require.NotErrorIs(t, err, backend.ErrRefused)
	require.ErrorContains(t, err, "read only")
	if runtime.GOOS == "linux" { // where every loopback address can be used
		require.ErrorContains(t, err, "pg_hba.conf")
	}
}
