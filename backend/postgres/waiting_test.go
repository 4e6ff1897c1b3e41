package postgres_test

import (
	"crypto/rand"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
)

// timeToGrant plays a waiter's client, and returns how much of the schema's time passes
// until it has the key. Like a client, it releases the tokens that it does not know.
func (s *site) timeToGrant(waiter backend.AcquireRequest) (waited time.Duration) {
	s.t.Helper()
	s.refuse(waiter)
	for address := waiter.Place.Address; ; waited += backend.HeartbeatInterval {
		require.Less(s.t, waited, time.Minute)
		s.beat(address)
		for wakes := s.beat(address).Wakes; len(wakes) > 0; wakes = s.beat(address, wakes...).Wakes {
			for _, w := range wakes {
				if w.Token != waiter.Token {
					_ = s.store.Release(s.ctx, backend.ReleaseRequest{Key: w.Key, Token: w.Token})
				} else if waiter.Place.Attempt++; s.acquire(waiter).Outcome == backend.Granted {
					return waited
				}
			}
		}
		s.pass(backend.HeartbeatInterval)
	}
}

func TestWaitersThatGaveUpInAnOutageDelayTheNextByAtMostFiveSeconds(t *testing.T) {
	for name, address := range map[string]string{"in the same client": "a", "in another client": "b"} {
		t.Run(name, func(t *testing.T) {
			s := stoppedSite(t)
			holder := wish("k", exclusive)
			holder.TTL = 10 * time.Second
			s.take(holder)
			for range 6 {
				s.refuse(waiting("k", reading, "a"))
				s.refuse(waiting("k", exclusive, "a"))
			}
			s.pass(12 * time.Second)

			assert.LessOrEqual(t, s.timeToGrant(waiting("k", exclusive, address)), 5*time.Second)
		})
	}
}

func TestReleaseAfterASilenceKeepsTheQueue(t *testing.T) {
	s := stoppedSite(t)
	holder, waiters := s.take(wish("k", exclusive)), many(4, func() backend.AcquireRequest { return waiting("k", exclusive, rand.Text()) })
	for _, w := range waiters {
		s.refuse(w)
	}
	s.pass(4500 * time.Millisecond)

	s.release(holder)

	require.Equal(t, len(waiters), s.inspect("k").Waiters)
	for i, next := range waiters {
		for _, later := range waiters[i+1:] {
			s.refuse(later)
		}
		s.release(s.take(next))
	}
}

func TestNoRequestsCostGrowsWithAKeysHoldersOrWaiters(t *testing.T) {
	s := stoppedSite(t)
	const crowd = 300
	full := backend.Mode{Permits: crowd}
	holders := make([]lease, crowd)
	reqs := many(crowd, func() backend.AcquireRequest { return wish("k", full) })
	for i, res := range s.acquireAll(s.store, reqs) {
		holders[i] = lease{reqs[i], res.Fence}
	}
	first, last := waiting("k", full, "a"), waiting("k", full, "a")
	s.refuse(first)
	s.joinAll(many(crowd, func() backend.AcquireRequest { return waiting("k", full, "a") })...)
	lower := wish("k", backend.Mode{Permits: 1})
	lower.Resizable = true
	s.countRows()

	for _, step := range []struct {
		what string
		work func()
	}{
		{"a refusal", func() { s.refuse(wish("k", full)) }},
		{"a lower limit", func() { s.refuse(lower) }},
		{"a new place", func() { s.refuse(last) }},
		{"a place that is kept", func() { s.refuse(last) }},
		{"a heartbeat", func() { s.beat("a") }},
		{"a renewal", func() { require.NoError(t, s.extend(holders[0])) }},
		{"a hand-off", func() { s.release(holders[0]) }},
		{"its collection", func() { s.take(first) }},
		{"a break", func() {
			require.NoError(t, s.store.Features().BreakFence(s.ctx, backend.BreakFenceRequest{Key: "k", Fence: holders[1].fence}))
		}},
		{"a record", func() {
			require.NoError(t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: "k", Token: holders[2].Token, Remember: long}))
		}},
		{"giving up", func() {
			require.ErrorIs(t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: "k", Token: last.Token}), backend.ErrLost)
		}},
	} {
		_, rows := s.cost(step.work)
		assert.Less(t, rows, int64(60), step.what)
	}
}

func TestRenewalsWaitForNoKeyAndNoOtherLease(t *testing.T) {
	s := stoppedSite(t)
	holder, changing := s.take(wish("k", reading)), s.take(wish("changing", exclusive))
	slowHandOff := s.begin(pgx.ReadCommitted)
	s.execIn(slowHandOff, "SELECT pg_advisory_xact_lock(key_lock(key_hash)) FROM leases; SELECT FROM leases WHERE key = 'changing' FOR UPDATE")
	s.execIn(slowHandOff, "LOCK queues")
	for n := range int64(postgres.RequestConns) {
		go func() { _ = s.store.Release(s.ctx, backend.ReleaseRequest{Key: rand.Text(), Token: "T"}) }()
		s.await("a connection is stuck", func() bool { return s.stuck() > n })
	}

	results := []chan error{make(chan error, 1), make(chan error, 1)}
	s.store.Features().Batch.Extend(s.ctx,
		[]backend.ExtendRequest{{Key: changing.Key, Token: changing.Token, TTL: long}, {Key: holder.Key, Token: holder.Token, TTL: long}},
		func(i int, err error) { results[i] <- err })

	require.NoError(t, receive(t, results[1]))
	require.Empty(t, results[0])
	require.NoError(t, slowHandOff.Commit(s.ctx))
	require.NoError(t, receive(t, results[0]))
}

func TestLongWaitForAKeyCostsNoConnection(t *testing.T) {
	s := stoppedSite(t)
	s.take(wish("k", reading))
	pid := s.number("SELECT pid FROM pg_stat_activity WHERE application_name = $1", s.schema)
	s.countRows()
	convoy := s.begin(pgx.ReadCommitted)
	s.execIn(convoy, "SELECT pg_advisory_xact_lock(key_lock(key_hash)) FROM leases")
	results := make(chan []backend.AcquireResult, 1)
	go func() {
		results <- s.acquireAll(s.store, many(10, func() backend.AcquireRequest { return wish("k", reading) }))
	}()
	s.await("the server has deferred the batch twice", func() bool { return s.rowsOf("test_costs") >= 2 })

	require.NoError(t, convoy.Commit(s.ctx))

	for _, res := range receive(t, results) {
		assert.Equal(t, backend.Granted, res.Outcome)
	}
	assert.Positive(t, s.number("SELECT count(*) FROM pg_stat_activity WHERE pid = $1", pid))
}

func TestRenewalThatCommitsAfterTheLapseKeepsTheKey(t *testing.T) {
	s := stoppedSite(t)
	for _, mode := range []backend.Mode{exclusive, reading} {
		holder := s.take(wish(rand.Text(), mode))
		renewal := s.begin(pgx.ReadCommitted)
		s.execIn(renewal, "UPDATE leases SET expires = expires + interval '1 hour' WHERE fence = "+strconv.FormatInt(holder.fence, 10))
		s.pass(long)

		s.refuse(wish(holder.Key, exclusive))
		s.refuse(holder.AcquireRequest) // a late copy
		require.NoError(t, renewal.Commit(s.ctx))

		s.refuse(wish(holder.Key, exclusive))
		require.NoError(t, s.extend(holder))
	}
}

func TestCrowdOfReadersIsServedNoFasterThanItCollects(t *testing.T) {
	s := stoppedSite(t)
	holder, readers := s.take(wish("k", exclusive)), map[string]backend.AcquireRequest{}
	crowd := many(2*stepSize+10, func() backend.AcquireRequest { return waiting("k", reading, "a") })
	for _, req := range crowd {
		readers[req.Token] = req
	}
	s.joinAll(crowd...)

	s.release(holder)

	for wakes := s.beat("a").Wakes; len(wakes) > 0; wakes = s.beat("a", wakes...).Wakes {
		require.LessOrEqual(t, len(wakes), stepSize)
		woken := make([]backend.AcquireRequest, len(wakes))
		for i, w := range wakes {
			woken[i] = readers[w.Token]
			delete(readers, w.Token)
		}
		for _, res := range s.acquireAll(s.store, woken) {
			require.Equal(t, backend.Granted, res.Outcome)
		}
	}
	assert.Empty(t, readers)
}

func TestDeadWaitersGoInBoundedStepsThatNeedNoFurtherRequest(t *testing.T) {
	s := stoppedSite(t)
	const dead = 20 * stepSize
	holder, living := s.take(wish("k", exclusive)), waiting("k", exclusive, "living")
	s.refuse(waiting("k", exclusive, "dead"))
	s.exec(`
		WITH copies AS (
			INSERT INTO waiters (key_hash, token_hash, key, attempt, channel, wake, mode, weight, resizable, once, joined)
			SELECT key_hash, i::text::bytea, key, attempt, channel, wake, mode, weight, resizable, once, joined FROM waiters, generate_series(1, $1::integer) i)
		UPDATE queues SET length = length + $1`, dead)
	s.refuse(living)
	for range 3 {
		s.pass(time.Second)
		s.beat("living")
	}
	s.countRows()

	largest, all := s.cost(func() { s.release(holder) })

	assert.Equal(t, []string{living.Token}, tokensOf(s.beat("living").Wakes))
	assert.Less(t, largest, all/2)
}

func TestDeadCrowdDelaysTheLivingByAtMostFiveSeconds(t *testing.T) {
	s := stoppedSite(t)
	holder := s.take(wish("k", exclusive))
	s.joinAll(many(2*stepSize+10, func() backend.AcquireRequest { return waiting("k", reading, "dead") })...)
	s.release(holder)

	assert.LessOrEqual(t, s.timeToGrant(waiting("k", exclusive, "living")), 5*time.Second)
}

func TestKeyWhoseManyHoldersHaveLapsedIsFreeAtTheFirstTry(t *testing.T) {
	s := stoppedSite(t)
	const lapsed = 3 * stepSize
	s.acquireAll(s.store, many(lapsed, func() backend.AcquireRequest { return wish("k", reading) }))
	s.pass(long)
	s.countRows()

	largest, all := s.cost(func() { s.take(wish("k", exclusive)) })

	assert.Less(t, largest, all/2)
}

func TestRecordAnswersEveryWaiterThatItFoundThoughItLapsesBetweenSteps(t *testing.T) {
	s := stoppedSite(t)
	holder, plain := s.take(wish("k", exclusive)), waiting("k", exclusive, "b")
	crowd := many(3*stepSize, func() backend.AcquireRequest { return once(waiting("k", exclusive, "a")) })
	s.refuse(plain)
	s.joinAll(crowd...)
	// The store that writes the record stops before it takes another step.
	s.exec("ALTER FUNCTION do_advance RENAME TO paused; CREATE FUNCTION do_advance(timestamptz, bigint) RETURNS jsonb LANGUAGE sql AS $$ SELECT jsonb '{}' $$")
	require.NoError(t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: "k", Token: holder.Token, Remember: time.Millisecond, Value: "result"}))
	require.Len(t, s.beat("a").Wakes, stepSize)
	s.pass(time.Second)

	done := backend.AcquireResult{Outcome: backend.Done, Value: "result"}
	assert.Equal(t, done, s.acquire(crowd[len(crowd)-1]), "before its turn to be dismissed")
	s.settle()
	s.exec("DROP FUNCTION do_advance; ALTER FUNCTION paused RENAME TO do_advance")
	s.beat("b")

	assert.Len(t, s.beat("a").Wakes, len(crowd))
	for _, res := range s.acquireAll(s.store, crowd) {
		require.Equal(t, done, res)
	}
	s.take(plain)
}

func TestIdleWaitersCostAFewRowsForEachKeyAndNoneForEachPlace(t *testing.T) {
	s := stoppedSite(t)
	const keys, seconds = 100, 4
	s.acquireAll(s.store, wishes(keys, "", exclusive))
	for key := range keys {
		s.joinAll(many(5, func() backend.AcquireRequest { return waiting(strconv.Itoa(key), exclusive, "a") })...)
	}
	s.countRows()

	_, rows := s.cost(func() {
		for range seconds {
			s.pass(time.Second)
			assert.Empty(t, s.beat("a").Wakes)
		}
	})

	assert.Less(t, rows, int64(10*keys+20*seconds))
	assert.Zero(t, s.number("SELECT count(*) FROM queues WHERE due <= clock()"))
}

func TestHeartbeatNeitherWaitsForNorMissesWhatCommitsMeanwhile(t *testing.T) {
	s := stoppedSite(t)
	waiter := waiting("k", exclusive, "a")
	s.take(wish("k", exclusive))
	epoch := s.refuse(waiter).Epoch
	s.exec("SELECT post_wake(w, clock()) FROM waiters w")
	received := s.beat("a").Wakes
	require.Len(t, received, 1)
	waiter.Place.Attempt++
	s.refuse(waiter)

	// This stands for a transaction that waits for its standby.
	stuck := s.begin(pgx.ReadCommitted)
	s.execIn(stuck, `
		SELECT pg_advisory_xact_lock(key_lock(key_hash)), hear(channel, 1, clock()), post_wake(w, clock()), change_epoch(channel, clock()) FROM waiters w;
		UPDATE queues SET due = due`)
	for range 5 {
		s.pass(time.Second)
		assert.Equal(t, epoch, s.beat("a", received...).Epoch)
	}
	require.NoError(t, stuck.Commit(s.ctx))

	res := s.beat("a", received...)
	assert.NotEqual(t, epoch, res.Epoch)
	assert.Equal(t, []backend.Wake{{Token: waiter.Token, Key: "k", Attempt: 2, Beat: 1}}, res.Wakes)
	assert.Equal(t, res.Epoch, s.beat("a").Epoch)
	assert.LessOrEqual(t, s.rowsOf("addresses"), int64(2))
}

func TestForgottenPlacesLeaveAQueueThatDoesNotMove(t *testing.T) {
	s := stoppedSite(t)
	s.take(wish("k", exclusive))
	epoch := s.refuse(waiting("k", exclusive, "dead")).Epoch
	s.refuse(waiting("k", exclusive, "living"))
	for range 3 {
		s.pass(backend.AddressMemory / 3)
		s.beat("living")
	}
	for range 4 { // the grace that followed the last silence
		s.pass(time.Second)
		s.beat("living")
	}

	assert.Equal(t, 1, s.inspect("k").Waiters)
	assert.NotEqual(t, epoch, s.beat("dead").Epoch)
}
