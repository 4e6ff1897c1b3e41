package postgres_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/testkit/pgtest"
)

func wishes(n int, prefix string, mode backend.Mode) []backend.AcquireRequest {
	reqs := make([]backend.AcquireRequest, n)
	for i := range reqs {
		reqs[i] = wish(prefix+strconv.Itoa(i), mode)
	}
	return reqs
}

func (s *site) connections() int64 {
	return s.number("SELECT count(*) FROM pg_stat_activity WHERE application_name = $1", s.schema)
}

// stuck is how many of the stores' connections wait for a lock.
func (s *site) stuck() int64 {
	return s.number("SELECT count(*) FROM pg_stat_activity WHERE application_name = $1 AND wait_event_type = 'Lock'", s.schema)
}

func TestBatchesInOppositeOrdersNeitherDeadlockNorGrantTwice(t *testing.T) {
	s := newSite(t)
	other := s.open(s.server.URL())
	for round := range 20 {
		prefix := strconv.Itoa(round) + ":"
		up, down := wishes(64, prefix, exclusive), wishes(64, prefix, exclusive)
		slices.Reverse(down)
		theirs := make(chan []backend.AcquireResult, 1)
		go func() { theirs <- s.acquireAll(other, down) }()
		ours, reversed := s.acquireAll(s.store, up), receive(t, theirs)
		slices.Reverse(reversed)
		for i := range ours {
			require.NotEqual(t, ours[i].Outcome, reversed[i].Outcome)
		}
	}
}

func TestBatchWithOneKeyManyTimesGrantsTheFirst(t *testing.T) {
	s := newSite(t)
	first := wish("k", exclusive)
	res := s.acquireAll(s.store, []backend.AcquireRequest{first, wish("k", exclusive), first})
	assert.Equal(t, backend.Granted, res[0].Outcome)
	assert.Equal(t, backend.Busy, res[1].Outcome)
	assert.Equal(t, res[0], res[2], "a resend")
}

// The server's table of locks has room for some thousands.
func TestManyMoreHoldersThanConnectionsOrSlotsForLocks(t *testing.T) {
	slow(t)
	s := newSite(t)
	fences := make(map[int64]bool)
	for _, res := range s.acquireAll(s.store, wishes(30_000, "", exclusive)) {
		require.Equal(t, backend.Granted, res.Outcome)
		fences[res.Fence] = true
	}
	assert.Len(t, fences, 30_000)
	assert.LessOrEqual(t, s.connections(), int64(4))
	assert.Zero(t, s.number("SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE application_name = $1 AND locktype = 'advisory'", s.schema))
}

func TestRenewalsAndHandOffsGoOnWhenThePoolIsUsedUp(t *testing.T) {
	s := newSite(t)
	pool := pgtest.Pool(t, s.server.URL()+"&pool_max_conns=1")
	conn, err := pool.Acquire(s.ctx)
	require.NoError(t, err)
	defer conn.Release()
	s.store = s.openPool(pool)

	wakes := s.listen(s.store, "a")
	holder, waiter := s.take(wish("k", exclusive)), queued("k", exclusive, "a")
	s.refuse(waiter)
	require.NoError(t, s.extend(holder))
	s.release(holder)
	s.woken(wakes, waiter.Token)
}

// Hosted services hand out passwords that way.
func TestStoreConnectsThroughThePoolsHooks(t *testing.T) {
	s := newSite(t)
	cfg, err := pgxpool.ParseConfig(strings.Replace(s.role(leastPrivileges...), ":secret", "", 1))
	require.NoError(t, err)
	cfg.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
		c.Password = "secret"
		return nil
	}
	cfg.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) { return true, assert.AnError } // such as "no tenant"
	pool, err := pgxpool.NewWithConfig(s.ctx, cfg)
	require.NoError(t, err)
	defer pool.Close()

	s.store = s.openPool(pool)
	s.take(wish("k", exclusive))
}

func TestCloseEndsTheStoresConnectionsAndLeavesThePool(t *testing.T) {
	s := newSite(t)
	pool := pgtest.Pool(t, s.server.URL()+"&application_name="+s.schema)
	s.store = s.openPool(pool)
	s.listen(s.store, "a")
	s.take(wish("k", exclusive))

	require.NoError(t, s.store.Close())

	s.await("they are gone", func() bool { return s.connections() == 0 })
	_, err := s.store.Acquire(s.ctx, wish("k", exclusive))
	require.ErrorIs(t, err, locker.ErrInvalid)
	require.NoError(t, pool.Ping(s.ctx))
}

func TestFencesRiseUnderContentionFromSessionsOfEveryKind(t *testing.T) {
	s := newSite(t)
	var last atomic.Int64
	rises := func(ctx context.Context) error {
		fence, err := locker.Fence(ctx, "k")
		assert.Greater(t, fence, last.Swap(fence))
		return err
	}
	var all sync.WaitGroup
	for _, settings := range []string{"timezone=Etc/GMT-14", "timezone=Etc/GMT%2B12", "default_transaction_isolation=serializable"} {
		locks := s.client(s.open(s.server.URL() + "&" + settings))
		for range 4 {
			all.Go(func() {
				for range 10 {
					assert.NoError(t, locks.Do(s.ctx, "k", rises, locker.WithTTL(long)))
				}
			})
		}
	}
	all.Wait()
}

func TestFencesRiseAfterARestoreAndWhenTheClockIsBehind(t *testing.T) {
	s := newSite(t)
	before := s.take(wish("k", exclusive))
	s.exec("DELETE FROM leases; SELECT setval('fences', 1)")
	after := s.take(wish("k", exclusive))
	assert.Greater(t, after.fence, before.fence)

	s.release(after)
	ahead := s.number("SELECT setval('fences', $1)", after.fence+time.Hour.Microseconds())
	assert.Greater(t, s.take(wish("k", exclusive)).fence, ahead)
}

func TestKeysThatShareAnAdvisoryLockAreTwoLocks(t *testing.T) {
	s := newSite(t)
	s.exec("CREATE OR REPLACE FUNCTION key_lock(key_hash bytea) RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT 7::bigint'")
	s.take(wish("a", exclusive))
	s.take(wish("b", exclusive))
}

func TestBusyLockLeavesTheCallersTransactionIntact(t *testing.T) {
	s := newSite(t)
	s.take(wish("k", exclusive))
	require.NoError(t, pgx.BeginFunc(s.ctx, s.pool, func(tx pgx.Tx) error {
		_, err := s.client(s.store).TryLock(s.ctx, "k")
		require.ErrorIs(t, err, locker.ErrBusy)
		_, err = tx.Exec(s.ctx, "SELECT 1")
		return err
	}))
}

func TestLargeValuesForManyCallersAtOnce(t *testing.T) {
	s := newSite(t)
	holder, value := s.take(wish("k", exclusive)), strings.Repeat("\x00\xff", 1<<19)
	require.NoError(t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: "k", Token: holder.Token, Remember: long, Value: value}))
	reqs := make([]backend.AcquireRequest, 8)
	for i := range reqs {
		reqs[i] = wish("k", exclusive)
		reqs[i].Once, reqs[i].WantValue = true, true
	}
	for _, res := range s.acquireAll(s.store, reqs) {
		assert.Equal(t, backend.Done, res.Outcome)
		assert.Equal(t, 1<<19, strings.Count(res.Value, "\x00\xff"))
	}
}

func TestListPagesThroughManyKeys(t *testing.T) {
	s := newSite(t)
	var want, got []string
	wanted := wishes(300, "a%_", reading)
	for _, req := range wanted {
		want = append(want, req.Key)
	}
	s.acquireAll(s.store, slices.Concat(wanted, wishes(300, "a%_", reading), wishes(300, "abc", exclusive)))
	for req := (backend.ListRequest{Prefix: "a%_"}); ; {
		page, err := s.store.Features().List(s.ctx, req)
		require.NoError(t, err)
		for _, state := range page.States {
			require.Len(t, state.Holders, 2)
			got = append(got, state.Key)
		}
		if req.Cursor = page.Cursor; req.Cursor == "" {
			break
		}
	}
	assert.ElementsMatch(t, want, got)
}

func TestDeadReaderBesideLiveOnesIsNotTakenForAGuard(t *testing.T) {
	s := newSite(t)
	s.listen(s.store, "a")
	for range 8 {
		s.take(wish("k", reading))
	}
	s.exec("UPDATE leases SET expires = now() WHERE token_hash = (SELECT token_hash FROM leases ORDER BY token_hash DESC LIMIT 1)")

	res := s.refuse(queued("k", exclusive, "a"))

	assert.Positive(t, res.Holder.TTL)
	assert.Equal(t, time.Second, res.Recheck)
}

func TestASessionThatRunsNoTriggersIsRefused(t *testing.T) {
	s := newSite(t)
	_, err := s.open(s.server.URL()+"&session_replication_role=replica").Acquire(t.Context(), wish("k", backend.Mode{Permits: 1}))
	require.ErrorIs(t, err, backend.ErrRefused)
	assert.ErrorContains(t, err, "session_replication_role")
}
