package postgres_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
	holds := make(chan *faultproxy.Rule, 1)
	s.behindProxy(func(p *faultproxy.Proxy, _ *pgx.Conn) { holds <- p.HoldReply(faultproxy.Statement()) })
	for range postgres.RenewalConns {
		s.renewUnknown(s.ctx)
		hold := receive(t, holds)
		defer hold.Release()
		hold.Wait(t)
	}

	ctx, cancel := context.WithTimeout(s.ctx, time.Second)
	defer cancel()
	err := s.store.Extend(ctx, backend.ExtendRequest{Key: "k", Token: "T", TTL: long})
	require.ErrorIs(t, err, backend.ErrNotApplied)
}

func TestAStatementHasItsTimeAfterASlowConnect(t *testing.T) {
	slow(t)
	s := newSite(t)
	const timeout = 8 * time.Second
	s.behindProxy(func(p *faultproxy.Proxy, _ *pgx.Conn) {
		time.Sleep(timeout * 11 / 20)
		p.DelayReply(faultproxy.Statement(), timeout*11/20)
	})

	ctx, cancel := context.WithTimeout(s.ctx, timeout)
	defer cancel()
	require.ErrorIs(t, receive(t, s.renewUnknown(ctx)), backend.ErrLost)
}

func TestAFailureOnAnOldConnectionSparesThoseThatReplacedIt(t *testing.T) {
	s := newSite(t)
	pids := make(chan uint32, 8)
	proxy := s.behindProxy(func(p *faultproxy.Proxy, conn *pgx.Conn) {
		if pids <- conn.PgConn().PID(); len(pids) == 2 {
			p.DropRequest(faultproxy.Statement())
		}
	})
	s.inspect("k")
	hold := proxy.HoldRequest(faultproxy.Statement())
	defer hold.Release()
	onFirst := s.renewUnknown(s.ctx)
	hold.Wait(t)
	require.NotErrorIs(t, receive(t, s.renewUnknown(s.ctx)), backend.ErrLost, "the second connection fails")
	s.inspect("k")
	require.Len(t, pids, 3)

	s.exec("SELECT pg_terminate_backend($1)", <-pids)
	require.NotErrorIs(t, receive(t, onFirst), backend.ErrLost)
	s.inspect("k")
	assert.Len(t, pids, 2, "the third connection still serves")
}

func TestAShortTimeoutCostsAHeartbeatNoConnection(t *testing.T) {
	s := newSite(t)
	pids := make(chan uint32, 8)
	proxy := s.behindProxy(func(_ *faultproxy.Proxy, conn *pgx.Conn) { pids <- conn.PgConn().PID() })
	s.inspect("k")
	const timeout = 100 * time.Millisecond
	slowReply := proxy.DelayReply(faultproxy.Statement(), 2*timeout)

	ctx, cancel := context.WithTimeout(s.ctx, timeout)
	defer cancel()
	_ = s.store.Features().Heartbeat(ctx, func(uint64) {})
	slowReply.Wait(t)
	s.await("the statement has ended", func() bool { return s.store.ConnsInUse() == 0 })

	s.inspect("k")
	assert.Len(t, pids, 1)
}
