package postgres_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/testkit/pgtest"
)

// ownSite has a server of its own, to be disturbed. By default that server would
// confirm commits that it has not written, and hide its warnings.
func ownSite(t *testing.T) *site {
	slow(t)
	t.Parallel()
	return siteOn(t, pgtest.Start(t, "synchronous_commit=off", "wal_writer_delay=10s", "client_min_messages=error"))
}

// survivors takes what must outlive a fault, and returns the check that it has.
func (s *site) survivors() (check func()) {
	done := s.take(wish("done", exclusive))
	require.NoError(s.t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: "done", Token: done.Token, Remember: long, Value: "result"}))
	previous, waiter := s.take(wish("handed over", exclusive)), queued("handed over", exclusive, "a")
	s.refuse(waiter)
	s.release(previous)
	holders := []lease{s.take(waiter)}
	ahead := wish("ahead", exclusive)
	ahead.MinFence = previous.fence + time.Hour.Microseconds()
	holders = append(holders, s.take(ahead), s.take(wish("last", exclusive)))

	return func() {
		s.await("the store is back", func() bool { return s.extend(holders[0]) == nil })
		for _, holder := range holders {
			s.refuse(wish(holder.Key, exclusive))
			require.NoError(s.t, s.extend(holder))
		}
		once := wish("done", exclusive)
		once.Once, once.WantValue = true, true
		assert.Equal(s.t, backend.AcquireResult{Outcome: backend.Done, Value: "result"}, s.acquire(once))
		assert.Greater(s.t, s.take(wish("new", exclusive)).fence, holders[2].fence)
	}
}

func TestCrashLosesNoLockRecordOrFence(t *testing.T) {
	s := ownSite(t)
	check := s.survivors()
	s.server.Kill()

	_, _ = s.store.Acquire(s.ctx, wish("k", exclusive)) // on a connection that is dead
	_, err := s.store.Acquire(s.ctx, wish("k", exclusive))
	require.ErrorIs(t, err, backend.ErrNotApplied)

	s.server.Restart()
	check()
}

func TestCrashChangesEveryEpochAndKeepsTheQueuesOrder(t *testing.T) {
	s := ownSite(t)
	s.stopClock()
	holder, first, second := s.take(wish("k", exclusive)), waiting("k", exclusive, "a"), waiting("k", exclusive, "b")
	epoch := s.refuse(first).Epoch
	s.refuse(second)
	require.NoError(t, s.extend(holder)) // which puts the places on disk
	s.server.Restart()
	s.await("the store is back", func() bool { return s.extend(holder) == nil })

	s.release(holder)
	s.refuse(second)

	assert.NotEqual(t, epoch, s.beat("a").Epoch)
	s.take(first)
}

func TestCrashAfterLargeBatchesLosesNoLockAndFailsNoCall(t *testing.T) {
	s := ownSite(t)
	s.acquireAll(s.store, wishes(2000, "", exclusive)) // on all of its connections
	s.server.Restart()

	lock, err := s.client(s.store).TryLock(s.ctx, "k")
	require.NoError(t, err)
	require.NoError(t, lock.Unlock())
	for _, res := range s.acquireAll(s.store, wishes(2000, "", exclusive)) {
		require.Equal(t, backend.Busy, res.Outcome)
	}
}

func TestFailoverToASynchronousStandbyLosesNoLockRecordOrFence(t *testing.T) {
	s := ownSite(t)
	standby := s.server.StartStandby()
	s.store = s.open(pgtest.URL(standby.Addr, s.server.Addr), postgres.WithLockDelay(0))
	wakes := s.listen(s.store, "b")
	check := s.survivors()

	s.server.Kill()
	assert.Zero(t, receive(t, wakes))
	standby.Promote()

	check()
	assert.Zero(t, receive(t, wakes))
	holder, waiter := s.take(wish("k", exclusive)), queued("k", exclusive, "b")
	s.refuse(waiter)
	s.release(holder)
	s.woken(wakes, waiter.Token)
}

// unconfirmed checks that a request waits for the standby, which is down, and ends
// that wait. What the request wrote is then committed on the primary alone.
func (s *site) unconfirmed(what string, request func() error) {
	s.t.Helper()
	result := make(chan error, 1)
	go func() { result <- request() }()
	s.await(what+" waits", func() bool {
		return len(result) > 0 ||
			s.number("SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE 'CALL%'") > 0
	})
	err := receive(s.t, result)
	require.ErrorContains(s.t, err, "standby", what)
	require.True(s.t, rpc.InDoubt(err), what)
}

func TestAnswersCountOnlyOnceTheStandbyHasWhatTheyRestOn(t *testing.T) {
	s := ownSite(t)
	standby := s.server.StartStandby()
	grant, once := wish("grant", exclusive), wish("once", exclusive)
	once.Once = true
	worker, broken, lingering, other := s.take(wish("once", exclusive)), s.take(wish("broken", exclusive)),
		s.take(wish("lingering", exclusive)), s.take(wish("other", exclusive))
	standby.Kill()

	acquire := func(req backend.AcquireRequest) func() error {
		return func() error {
			_, err := s.store.Acquire(s.ctx, req)
			return err
		}
	}
	for _, step := range []struct {
		what    string
		request func() error
	}{
		{"a grant", acquire(grant)},
		{"a record", func() error {
			return s.store.Release(s.ctx, backend.ReleaseRequest{Key: worker.Key, Token: worker.Token, Remember: long})
		}},
		{"done", acquire(once)},
		{"forget", func() error {
			return s.store.Features().Forget(s.ctx, backend.ForgetRequest{Key: worker.Key, Record: strconv.FormatInt(worker.fence, 10)})
		}},
		{"a minimum hold", func() error {
			return s.store.Release(s.ctx, backend.ReleaseRequest{Key: lingering.Key, Token: lingering.Token, Linger: long})
		}},
		{"a break", func() error {
			return s.store.Features().BreakFence(s.ctx, backend.BreakFenceRequest{Key: broken.Key, Fence: broken.fence})
		}},
	} {
		s.unconfirmed(step.what, step.request)
		s.unconfirmed("the resend of "+step.what, step.request)
	}

	// Nobody is the worse if a failover takes these answers back.
	s.release(other)
	require.ErrorIs(t, s.extend(other), backend.ErrLost)
	s.refuse(wish(grant.Key, exclusive))
	s.refuse(waiting(grant.Key, exclusive, "a"))
	assert.NotZero(t, s.beat("a").Epoch)
	assert.Zero(t, s.heartbeat(s.store))
	s.failOver()
	assert.Positive(t, s.heartbeat(s.store), "a heartbeat that writes the marker")
	s.endDelay()

	standby.Restart()
	s.take(grant)
}

func TestCrashAroundAHandOverLeavesOneHolder(t *testing.T) {
	s := ownSite(t)
	previous, waiter := s.take(wish("k", exclusive)), queued("k", exclusive, "a")
	s.refuse(waiter)
	s.release(previous) // neither this nor the waiter's claim need be on disk
	s.server.Restart()
	s.await("the store is back", func() bool {
		_, err := s.store.Features().Inspect(s.ctx, backend.InspectRequest{Key: "k"})
		return err == nil
	})

	if s.extend(previous) == nil {
		s.refuse(waiter)
		s.release(previous)
	}
	holder := s.take(waiter)
	assert.Greater(t, holder.fence, previous.fence)

	s.server.Restart()
	s.await("the store is back", func() bool { return s.extend(holder) == nil })
	require.ErrorIs(t, s.extend(previous), backend.ErrLost)
}

func TestStoreLeavesADemotedPrimaryAndNeverBelievesIt(t *testing.T) {
	s := ownSite(t)
	successor := s.server.StartStandby()
	s.store = s.open(pgtest.URL(s.server.Addr, successor.Addr))
	s.inspect("k")

	// The old primary keeps its connections, and takes no more writes.
	s.server.Exec("ALTER SYSTEM SET default_transaction_read_only = on")
	s.server.Exec("SELECT pg_reload_conf()")
	s.server.Await("SELECT current_setting('transaction_read_only')::boolean")
	successor.Promote()
	elsewhere := *s
	elsewhere.store = s.open(successor.URL(), postgres.WithLockDelay(0))
	holder := elsewhere.take(wish("k", exclusive))

	err := s.extend(holder)
	require.ErrorContains(t, err, "read-only")
	require.False(t, rpc.Final(err))
	require.NoError(t, s.extend(holder))
}

func TestCallsAndCloseReturnWhileTheServerIsFrozen(t *testing.T) {
	s := ownSite(t)
	holder, other := s.take(wish("k", exclusive)), s.open(s.server.URL())
	s.listen(other, "a")
	s.server.Freeze()

	ctx, cancel := context.WithTimeout(s.ctx, 100*time.Millisecond)
	defer cancel()
	_, err := s.client(s.store).Lock(ctx, "other")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	unbounded := make(chan error, 1)
	go func() {
		unbounded <- other.Extend(s.ctx, backend.ExtendRequest{Key: "k", Token: holder.Token, TTL: long})
	}()
	require.NoError(t, other.Close())
	require.Error(t, receive(t, unbounded))

	s.server.Thaw()
	s.await("the store is back", func() bool { return s.extend(holder) == nil })
}
