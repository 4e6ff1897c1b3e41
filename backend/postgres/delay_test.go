package postgres_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/pgtest"
)

// These tests stage failovers by changing the marker. Those in promotion_test.go
// promote real standbys.

// delaySite has a store whose lock delay outlasts the test.
func delaySite(t *testing.T) *site {
	s := newSite(t)
	s.store = s.open(s.server.URL(), postgres.WithLockDelay(long))
	return s
}

// failOver leaves the marker as a promoted standby finds it.
func (s *site) failOver() { s.exec("UPDATE marker SET timeline = 'earlier'") }

// endDelay lets the time of a lock delay run out.
func (s *site) endDelay() { s.exec("UPDATE marker SET seen_at = seen_at - interval '1 hour'") }

// via returns the site with another store.
func (s *site) via(store *postgres.Store) *site {
	other := *s
	other.store = store
	return &other
}

// delayed checks that only a lock delay stands in the way of req.
func (s *site) delayed(req backend.AcquireRequest) backend.AcquireResult {
	s.t.Helper()
	res := s.refuse(req)
	require.NotNil(s.t, res.Delay, "%q is delayed", req.Key)
	require.Equal(s.t, backend.CauseFailover, res.Delay.Cause)
	require.Positive(s.t, res.Delay.Left)
	return res
}

// keepPlaces keeps places and claims from lapsing, however slowly the test runs.
func (s *site) keepPlaces() {
	s.exec("CREATE OR REPLACE FUNCTION address_life() RETURNS interval LANGUAGE sql IMMUTABLE AS $$ SELECT interval '1 hour' $$")
}

func (s *site) heartbeat(store *postgres.Store) (changes uint64) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	reports := 0
	require.NoError(s.t, store.Features().Heartbeat(ctx, func(n uint64) { changes, reports = n, reports+1 }))
	require.Equal(s.t, 1, reports)
	return changes
}

func once(req backend.AcquireRequest) backend.AcquireRequest {
	req.Once, req.WantValue = true, true
	return req
}

func TestDelayHoldsBackEveryKindOfRequest(t *testing.T) {
	s := delaySite(t)
	s.take(wish("read", reading))
	s.take(wish("shared out", backend.Mode{Permits: 2}))
	lapsed := s.take(wish("lapsed", exclusive))
	s.lapse(lapsed)
	fenced := wish("fenced", exclusive)
	fenced.MinFence = 1
	reqs := []backend.AcquireRequest{
		wish("free", exclusive), wish("unread", reading), wish("read", reading), wish("permits", backend.Mode{Permits: 2}),
		wish("shared out", backend.Mode{Permits: 2}), once(wish("once", exclusive)), lapsed.AcquireRequest, fenced,
	}
	bulk := wishes(200, "bulk", exclusive)
	s.failOver()

	for _, res := range s.acquireAll(s.store, bulk) {
		require.Equal(t, backend.Busy, res.Outcome)
		require.NotNil(t, res.Delay)
	}
	for _, req := range reqs {
		assert.Zero(t, s.delayed(req).Recheck)
	}
	assert.EqualValues(t, 2, s.number("SELECT count(*) FROM leases"))

	s.endDelay()
	for _, res := range s.acquireAll(s.store, append(reqs, bulk...)) {
		require.Equal(t, backend.AcquireResult{Outcome: backend.Granted, Fence: res.Fence}, res)
	}
}

func TestDelayHoldsBackEveryHandOff(t *testing.T) {
	handOffs := map[string]func(*site, lease){
		"downgrade": func(s *site, l lease) {
			require.NoError(s.t, s.store.Features().Downgrade(s.ctx, backend.DowngradeRequest{Key: l.Key, Token: l.Token}))
		},
		"an answer from a record": func(s *site, l lease) {
			endings["record"](s, l)
			require.Equal(s.t, backend.Done, s.acquire(once(wish(l.Key, exclusive))).Outcome)
		},
	}
	maps.Copy(handOffs, endings)
	for name, handOff := range handOffs {
		t.Run(name, func(t *testing.T) {
			s := delaySite(t)
			s.keepPlaces()
			holder, waiter := s.take(wish("k", exclusive)), queued("k", reading, "a")
			s.refuse(waiter)
			position := s.number("SELECT position FROM waiters")
			s.failOver()
			assert.Nil(t, s.refuse(waiter).Delay, "the holder leaves no room")

			handOff(s, holder)

			s.delayed(waiter)
			assert.Equal(t, position, s.number("SELECT position FROM waiters"))
			assert.Zero(t, s.number("SELECT count(*) FROM leases WHERE fence <> $1", holder.fence))
			s.endDelay()
			s.take(waiter)
		})
	}
}

func TestWhatGoesOnUnderADelay(t *testing.T) {
	s := delaySite(t)
	features := s.store.Features()
	holder, detached, worker := s.take(wish("k", exclusive)), s.take(wish("detached", exclusive)), s.take(wish("once", exclusive))
	s.failOver()
	s.delayed(wish("free", exclusive))

	require.NoError(t, s.extend(holder))
	assert.Equal(t, holder, s.take(holder.AcquireRequest), "a resend")
	require.NoError(t, s.guarded(holder).Commit(s.ctx))
	s.release(holder)
	assert.Empty(t, s.inspect("k").Holders)

	fence, err := features.Transfer(s.ctx, backend.TransferRequest{Key: detached.Key, From: detached.Token, To: rand.Text(), TTL: long})
	require.NoError(t, err)
	assert.Equal(t, detached.fence, fence)

	require.NoError(t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: worker.Key, Token: worker.Token, Remember: long, Value: "result"}))
	assert.Equal(t, backend.AcquireResult{Outcome: backend.Done, Value: "result"}, s.acquire(once(wish("once", exclusive))))

	reqs := wishes(3, "batch", exclusive)
	reqs[1].Repair = true
	res := s.acquireAll(s.store, reqs)
	assert.Equal(t, []backend.Outcome{backend.Busy, backend.Granted, backend.Busy},
		[]backend.Outcome{res[0].Outcome, res[1].Outcome, res[2].Outcome}, "a repair, and nothing beside it")
}

func TestWaitersKeepTheirOrderThroughADelay(t *testing.T) {
	s := delaySite(t)
	s.keepPlaces()
	holder, waiters := s.take(wish("k", exclusive)), []backend.AcquireRequest{queued("k", exclusive, "a")}
	s.refuse(waiters[0])
	s.failOver()
	s.release(holder)
	s.exec("DELETE FROM addresses; DELETE FROM pulse") // as a promotion does
	for _, address := range []string{"b", "a", "c"} {
		waiters = append(waiters, queued("k", exclusive, address))
		assert.Positive(t, s.delayed(waiters[len(waiters)-1]).Recheck)
	}
	s.delayed(waiters[0])
	s.endDelay()

	assert.Nil(t, s.refuse(wish("k", exclusive)).Delay)
	for i, next := range waiters {
		for _, later := range waiters[i+1:] {
			s.refuse(later)
		}
		s.release(s.take(next))
	}
}

func TestWaitersAskAgainByTheEndOfTheDelay(t *testing.T) {
	s := newSite(t)
	const delay = 500 * time.Millisecond // shorter than a waiter's usual pause
	s.store = s.open(s.server.URL(), postgres.WithLockDelay(delay))
	s.listen(s.store, "a")
	var res backend.AcquireResult
	s.await("a request comes within the delay", func() bool {
		s.failOver()
		res = s.acquire(queued(rand.Text(), exclusive, "a"))
		return res.Delay != nil
	})
	assert.LessOrEqual(t, res.Delay.Left, delay)
	assert.Equal(t, res.Delay.Left, res.Recheck)
}

func TestWaiterUnderADelayKeepsAClaimAndDoesNotTakeIt(t *testing.T) {
	for name, handOver := range map[string]func(*site, lease){
		"from before the failover": func(s *site, l lease) {
			s.release(l)
			s.failOver()
		},
		"from a client with a shorter delay": func(s *site, l lease) {
			s.failOver()
			s.heartbeat(s.store)
			s.via(s.open(s.server.URL(), postgres.WithLockDelay(time.Nanosecond))).release(l)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := delaySite(t)
			s.keepPlaces()
			holder, first, second := s.take(wish("k", exclusive)), queued("k", exclusive, "a"), queued("k", exclusive, "a")
			s.refuse(first)
			s.refuse(second)
			handOver(s, holder)
			s.exec("UPDATE leases SET expires = now() + interval '1 minute'")

			assert.Positive(t, s.delayed(first).Recheck)

			assert.EqualValues(t, 1, s.number("SELECT count(*) FROM leases WHERE state = 'claimed' AND expires > now() + interval '1 minute'"))
			require.ErrorIs(t, s.extend(lease{AcquireRequest: first}), backend.ErrLost)
			s.endDelay()
			s.refuse(second)
			s.take(first)
		})
	}
}

func TestEachClientAppliesItsOwnDelayFromTheFirstSight(t *testing.T) {
	s := delaySite(t)
	with := func(d time.Duration) *site { return s.via(s.open(s.server.URL(), postgres.WithLockDelay(d))) }
	s.failOver()
	off := with(0)
	assert.Nil(t, off.store.Features().Heartbeat)
	off.take(wish("off", exclusive))
	assert.EqualValues(t, 1, s.number("SELECT count(*) FROM marker WHERE timeline = 'earlier'"))

	s.heartbeat(s.store)
	s.exec("UPDATE marker SET seen_at = seen_at - interval '1 minute'")

	assert.LessOrEqual(t, with(long).delayed(wish("k", exclusive)).Delay.Left, long-time.Minute)
	with(time.Minute).take(wish("k", exclusive))
}

func TestMarkerThatCannotBeTrustedStartsOneDelay(t *testing.T) {
	for name, change := range map[string]string{
		"older than the client knows": "UPDATE marker SET epoch = epoch - 1",
		"ahead of the clock":          "UPDATE marker SET seen_at = now() + interval '1 day'",
		"missing":                     "DELETE FROM marker",
	} {
		t.Run(name, func(t *testing.T) {
			s := delaySite(t)
			s.heartbeat(s.store)
			s.exec(change)

			assert.LessOrEqual(t, s.delayed(wish("k", exclusive)).Delay.Left, long)

			s.via(s.open(s.server.URL(), postgres.WithLockDelay(long))).delayed(wish("k", exclusive))
			s.endDelay()
			s.take(wish("k", exclusive))
		})
	}
}

func TestClientsThatFindOneStaleMarkerReplaceItOnce(t *testing.T) {
	s := delaySite(t)
	s.failOver()
	first := s.begin(pgx.ReadCommitted)
	var epoch int64
	require.NoError(t, first.QueryRow(s.ctx, "SELECT (m).epoch FROM check_marker(0)").Scan(&epoch))
	second := make(chan error, 1)
	go func() {
		_, err := s.store.Acquire(s.ctx, wish("k", exclusive))
		second <- err
	}()
	s.await("the second waits", func() bool { return s.stuck() > 0 })

	require.NoError(t, first.Commit(s.ctx))

	require.NoError(t, receive(t, second))
	assert.Equal(t, epoch, s.number("SELECT epoch FROM marker"))
}

func TestOnlyAStoreThatWasInUseFailsACallThatDoesNotWait(t *testing.T) {
	s := delaySite(t)
	const delay = time.Second
	fresh, idle := s.open(s.server.URL(), postgres.WithLockDelay(delay)), s.open(s.server.URL(), postgres.WithLockDelay(delay))
	s.heartbeat(s.store)
	s.heartbeat(idle)
	idle.Idle(time.Minute)

	for _, store := range []*postgres.Store{fresh, idle} {
		s.failOver()
		lock, err := s.client(store).TryLock(s.ctx, "k", locker.WithTTL(long))
		require.NoError(t, err)
		s.grantedAfter(delay, "k")
		require.NoError(t, lock.Unlock())
	}

	_, err := s.client(s.store).TryLock(s.ctx, "k")
	require.ErrorIs(t, err, locker.ErrUnavailable)
	var reason *locker.DelayError
	require.ErrorAs(t, err, &reason)
	assert.Equal(t, backend.CauseFailover, reason.Cause)
}

// grantedAfter checks that the key's one lease was granted no sooner than d after
// the marker was written. A fence is the server's time in microseconds.
func (s *site) grantedAfter(d time.Duration, key string) {
	s.t.Helper()
	since := s.number("SELECT fence - (date_part('epoch', seen_at) * 1e6)::bigint FROM leases, marker WHERE key = $1", []byte(key))
	assert.GreaterOrEqual(s.t, since, d.Microseconds())
}

func TestHeartbeatCountsChangesAndOtherwiseWritesNothing(t *testing.T) {
	s := delaySite(t)
	s.take(wish("k", exclusive))
	s.failOver()
	assert.EqualValues(t, 1, s.heartbeat(s.store), "a change before the first heartbeat")

	version := s.number("SELECT xmin::text::bigint FROM marker")
	assert.EqualValues(t, 1, s.heartbeat(s.store))
	assert.Zero(t, s.heartbeat(s.open(s.server.URL())), "a store that came later")
	assert.Equal(t, version, s.number("SELECT xmin::text::bigint FROM marker"))

	s.failOver()
	s.inspect("k")
	assert.EqualValues(t, 2, s.heartbeat(s.store), "a change that another request saw first")
}

func TestHeartbeatCountsALateGrantFromTheEarlierServer(t *testing.T) {
	s := newSite(t)
	holds := make(chan *faultproxy.Rule, 8)
	s.behindProxy(func(p *faultproxy.Proxy, _ *pgx.Conn) { holds <- p.HoldReply(faultproxy.Statement()) })
	result := make(chan error, 1)
	go func() {
		_, err := s.store.Acquire(s.ctx, wish("k", exclusive))
		result <- err
	}()
	grant := receive(t, holds)
	grant.Wait(t)
	s.failOver()
	go func() { (<-holds).Release() }()
	require.Zero(t, s.heartbeat(s.store))

	grant.Release()

	require.NoError(t, receive(t, result))
	assert.Positive(t, s.heartbeat(s.store))
}

func TestHeartbeatWaitsForNoRequest(t *testing.T) {
	s := delaySite(t)
	ctx, cancel := context.WithTimeout(s.ctx, long)
	defer cancel()
	blocker := s.begin(pgx.ReadCommitted)
	s.execIn(blocker, "LOCK leases")
	for n := range int64(postgres.RequestConns + postgres.RenewalConns) {
		if n < postgres.RenewalConns {
			s.renewUnknown(ctx)
		} else {
			go func() { _ = s.store.Release(ctx, backend.ReleaseRequest{Key: rand.Text(), Token: "T"}) }()
		}
		s.await("a connection is stuck", func() bool { return s.stuck() > n })
	}
	assert.NotZero(t, s.beat("a").Epoch)
	assert.Zero(t, s.heartbeat(s.store))
}

func TestServerThatHidesItsTimelineIsRefusedUnlessTheDelayIsOff(t *testing.T) {
	s := emptySite(t)
	// Rights to a built-in function are those of one database.
	name := pgx.Identifier{s.schema}.Sanitize()
	url := strings.Replace(s.role(), "/postgres?", "/"+s.schema+"?", 1)
	s.exec(fmt.Sprintf("CREATE DATABASE %[1]s OWNER %[1]s TEMPLATE template0", name))
	s.pool = pgtest.Pool(t, strings.Replace(s.server.URL(), "/postgres?", "/"+s.schema+"?", 1))
	s.exec("REVOKE EXECUTE ON FUNCTION pg_walfile_name FROM PUBLIC")
	require.NoError(t, s.migrate(url))

	_, err := s.client(s.open(url)).Lock(s.ctx, "k")

	require.ErrorIs(t, err, locker.ErrRefused)
	require.ErrorContains(t, err, "pg_walfile_name")
	require.ErrorContains(t, err, "WithLockDelay(0)")
	s.via(s.open(url, postgres.WithLockDelay(0))).take(wish("k", exclusive))
}
