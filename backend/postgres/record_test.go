package postgres_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
)

// remember is how long the records of a believing holder last.
const remember = time.Minute

// recording returns an open transaction that has called Record.
func (s *site) recording(l lease, value string) pgx.Tx {
	s.t.Helper()
	tx := s.begin(pgx.ReadCommitted)
	require.NoError(s.t, s.store.Record(s.believing(l), tx, l.Key, []byte(value)))
	return tx
}

func (s *site) record(l lease, value string) {
	s.t.Helper()
	require.NoError(s.t, s.recording(l, value).Commit(s.ctx))
}

// finish releases a lease as Once does when its function has succeeded.
func (s *site) finish(l lease, value string) {
	s.t.Helper()
	require.NoError(s.t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: l.Key, Token: l.Token, Remember: remember, Value: value}))
}

func (s *site) answered(req backend.AcquireRequest, value string) {
	s.t.Helper()
	require.Equal(s.t, backend.AcquireResult{Outcome: backend.Done, Value: value}, s.acquire(once(req)))
}

func (s *site) forget(key string) {
	s.t.Helper()
	require.NoError(s.t, s.store.Features().Forget(s.ctx, backend.ForgetRequest{Key: key, Record: s.inspect(key).Record}))
}

func TestRecordAnswersEveryoneHoweverTheLeaseEnds(t *testing.T) {
	t.Parallel()
	check := func(s *site) {
		for ending, end := range endings {
			for _, commitsFirst := range []bool{true, false} {
				s.t.Log(ending, commitsFirst)
				key := rand.Text()
				holder, waiter := s.take(once(wish(key, exclusive))), once(queued(key, exclusive, "a"))
				s.refuse(waiter)
				tx := s.recording(holder, "\x00\xff")
				if !commitsFirst {
					end(s, holder)
				}
				require.NoError(s.t, tx.Commit(s.ctx))
				if commitsFirst {
					end(s, holder)
				}
				s.answered(waiter, "\x00\xff")
				s.answered(wish(key, exclusive), "\x00\xff")
			}
		}
	}
	t.Run("alone", func(t *testing.T) { check(newSite(t)) })
	t.Run("in large batches", func(t *testing.T) {
		s := newSite(t)
		s.padBatches()
		check(s)
	})
}

func TestRecordIsListedAsSoonAsItCommits(t *testing.T) {
	s := newSite(t)
	listed := func() (keys []string) {
		page, err := s.store.Features().ListRecords(s.ctx, backend.ListRequest{})
		require.NoError(t, err)
		for _, state := range page.States {
			assert.Positive(t, state.Remembered)
			keys = append(keys, state.Key)
		}
		return keys
	}
	s.finish(s.take(once(wish("released", exclusive))), "v")
	s.record(s.take(once(wish("held", exclusive))), "v")
	dead := s.take(once(wish("lapsed", exclusive)))
	tx := s.recording(dead, "v")
	assert.ElementsMatch(t, []string{"released", "held"}, listed())

	require.NoError(t, tx.Commit(s.ctx))
	s.lapse(dead)
	assert.ElementsMatch(t, []string{"released", "held", "lapsed"}, listed())

	s.forget("held")
	assert.ElementsMatch(t, []string{"released", "lapsed"}, listed())
}

func TestRecordCommitsOrNotAtEveryIsolationLevel(t *testing.T) {
	s := newSite(t)
	for _, level := range isolationLevels {
		for want, end := range map[string]func(pgx.Tx, context.Context) error{"recorded": pgx.Tx.Commit, "returned": pgx.Tx.Rollback} {
			holder := s.take(once(wish(rand.Text(), exclusive)))
			tx := s.begin(level)
			s.execIn(tx, "SELECT 1")
			require.NoError(t, s.extend(holder)) // after the snapshot
			require.NoError(t, s.store.Record(s.believing(holder), tx, holder.Key, []byte("replaced")))
			require.NoError(t, s.store.Record(s.believing(holder), tx, holder.Key, []byte("recorded")))
			require.NoError(t, end(tx, s.ctx))
			s.finish(holder, "returned")
			s.answered(wish(holder.Key, exclusive), want)
		}
	}
}

func TestRecordMayComeLastInATransactionThatOutlastsTheTTL(t *testing.T) {
	s := newSite(t)
	for _, level := range isolationLevels {
		holder := s.take(once(wish(rand.Text(), exclusive)))
		tx := s.begin(level)
		// The snapshot has an end that has passed, and lacks the renewal.
		s.lapse(holder)
		s.execIn(tx, "SELECT 1")
		s.exec("UPDATE leases SET expires = expires + $1 WHERE fence = $2", long, holder.fence)

		require.NoError(t, s.store.Record(s.believing(holder), tx, holder.Key, []byte("v")), level)

		s.release(holder)
		s.refuse(once(wish(holder.Key, exclusive)))
		require.NoError(t, tx.Commit(s.ctx))
		s.answered(wish(holder.Key, exclusive), "v")
	}
}

func TestRecordOutlastsWhatTheFunctionDoesNext(t *testing.T) {
	s := newSite(t)
	locks, failure := s.client(s.store), errors.New("after the commit")
	for _, result := range []error{nil, failure} {
		key, values := rand.Text(), make(chan []byte, 1)
		_, ran, err := locks.OnceValue(s.ctx, key, long, func(ctx context.Context) ([]byte, error) {
			go func() {
				value, _, _ := locks.OnceValue(s.ctx, key, long, func(context.Context) ([]byte, error) { return []byte("ran again"), nil })
				values <- value
			}()
			s.await("the other waits", func() bool { return s.inspect(key).Waiters == 1 })
			require.NoError(t, pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return s.store.Record(ctx, tx, key, []byte("recorded")) }))
			return []byte("returned"), result
		})
		assert.True(t, ran)
		require.ErrorIs(t, err, result)
		assert.Equal(t, "recorded", string(receive(t, values)))
		s.answered(wish(key, exclusive), "recorded")
	}
}

func TestRecordLastsFromItsCall(t *testing.T) {
	s := stoppedSite(t)
	holder := s.take(once(wish("k", exclusive)))
	tx := s.recording(holder, "v")
	s.pass(remember / 4)
	require.NoError(t, tx.Commit(s.ctx))
	s.pass(remember / 4)
	s.finish(holder, "other")
	s.finish(holder, "other") // a resend

	assert.Equal(t, remember/2, s.inspect("k").Remembered)
	s.pass(remember / 2)
	s.take(once(wish("k", exclusive)))
}

func TestRecordThatHasLapsedAnswersOnlyThoseWhoWaited(t *testing.T) {
	s := stoppedSite(t)
	req := once(wish("k", exclusive))
	req.TTL = remember + 20*time.Second
	holder, waiter := s.take(req), once(waiting("k", exclusive, "a"))
	s.refuse(waiter)
	s.record(holder, "v")
	s.pass(req.TTL)

	s.beat("a")
	assert.Equal(t, []string{waiter.Token}, tokensOf(s.beat("a").Wakes))
	s.sweepNow()

	s.take(once(wish("k", exclusive)))
	s.answered(waiter, "v")
}

func TestRecordAnswersOthersAtOnceButNotItsHolder(t *testing.T) {
	s := newSite(t)
	holder := s.take(once(wish("k", exclusive)))
	s.record(holder, "v")

	s.answered(wish("k", exclusive), "v")
	s.take(holder.AcquireRequest) // a late copy
	require.NoError(t, s.extend(holder))
}

func TestRecordIsForgottenForGoodAndLeavesNoRow(t *testing.T) {
	s := stoppedSite(t)
	forgotten, unseen := s.take(once(wish("forgotten", exclusive))), s.take(once(wish("unseen", exclusive)))
	for _, l := range []lease{forgotten, unseen} {
		s.record(l, "v")
		s.release(l)
	}
	s.forget("forgotten")
	s.pass(remember - time.Second)
	s.sweepNow()

	assert.Zero(t, s.rowsOf("recordings"))
	s.answered(wish("unseen", exclusive), "v")
	s.release(s.take(once(wish("forgotten", exclusive))))
	s.pass(remember)
	s.sweepNow()
	assert.Zero(t, s.rows())
}

func TestRecordInAnOpenTransactionHoldsUpNothing(t *testing.T) {
	s := stoppedSite(t)
	s.finish(s.take(once(wish("k", exclusive))), "lapsed")
	s.pass(remember + time.Hour)
	holder := s.take(once(wish("k", exclusive)))
	s.recording(holder, "first")
	tx := s.recording(holder, "second")

	s.release(s.take(wish("other", exclusive)))
	require.NoError(t, s.extend(holder))
	s.sweepNow()
	assert.Zero(t, s.rowsOf("records"))
	s.finish(holder, "returned")
	s.forget("k")
	s.refuse(once(wish("k", exclusive)))

	require.NoError(t, tx.Commit(s.ctx))
	s.answered(wish("k", exclusive), "second")
}

// commitDuringTakeover has a request stop just before it deletes a lapsed lease, and commits tx then.
func (s *site) commitDuringTakeover(tx pgx.Tx, request func()) {
	s.t.Helper()
	s.exec(`
		CREATE TABLE test_gate ();
		GRANT ALL ON test_gate TO PUBLIC;
		ALTER FUNCTION reap RENAME TO ungated;
		CREATE FUNCTION reap(k bytea, t timestamptz) RETURNS void LANGUAGE plpgsql AS $$
			BEGIN LOCK test_gate; PERFORM ungated(k, t); END
		$$`)
	s.execIn(tx, "LOCK test_gate")
	committed := make(chan error, 1)
	go func() {
		var err error
		for stopped := false; !stopped && err == nil; time.Sleep(tick) {
			err = tx.QueryRow(s.ctx, "SELECT count(*) > 0 FROM pg_locks WHERE relation = 'test_gate'::regclass AND NOT granted").Scan(&stopped)
		}
		committed <- errors.Join(err, tx.Commit(s.ctx))
	}()
	request()
	require.NoError(s.t, receive(s.t, committed))
}

func TestRecordThatCommitsDuringATakeoverAnswersIt(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*site){"alone": func(*site) {}, "in large batches": (*site).padBatches} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			prepare(s)
			holder := s.take(once(wish(rand.Text(), exclusive)))
			tx := s.recording(holder, "v")
			s.lapse(holder)
			s.commitDuringTakeover(tx, func() { s.answered(wish(holder.Key, exclusive), "v") })
		})
	}
}

func TestRecordThatCommitsDuringATakeoverByVersion1AnswersIt(t *testing.T) {
	s := newOldSite(t)
	require.NoError(t, s.migrate(s.server.URL()))
	holder := s.take(once(wish(rand.Text(), exclusive)))
	tx := s.recording(holder, "v")
	s.lapse(holder)

	s.commitDuringTakeover(tx, func() { s.send("acquire", wish(holder.Key, exclusive), oldExclusive+`, "once": true`, "done") })

	assert.Zero(t, s.rowsOf("leases"))
}

func TestRecordNeedsTheMigrationAndNoNewGrant(t *testing.T) {
	s := newOldSite(t)
	holder := s.send("acquire", wish("k", exclusive), oldExclusive, "granted")
	record := func() error {
		return pgx.BeginFunc(s.ctx, s.app, func(tx pgx.Tx) error { return s.store.Record(s.believing(holder), tx, "k", []byte("v")) })
	}
	require.ErrorIs(t, record(), locker.ErrRefused)
	require.ErrorContains(t, record(), "with postgres.Migrate")

	require.NoError(t, s.migrate(s.server.URL()))
	require.NoError(t, record())
	s.answered(wish("k", exclusive), "v")
	assert.EqualValues(t, 1, s.number("SELECT count(*) FROM records WHERE key = 'k'"))

	s.exec(fmt.Sprintf("REVOKE EXECUTE ON FUNCTION guard FROM %q", s.schema))
	err := record()
	require.ErrorIs(t, err, locker.ErrRefused)
	require.ErrorContains(t, err, "EXECUTE on")
}

func TestRecordOfALostLeaseWritesNothing(t *testing.T) {
	s := newSite(t)
	holder := s.take(once(wish("k", exclusive)))
	s.lapse(holder)
	tx := s.begin(pgx.ReadCommitted)

	require.ErrorIs(t, s.store.Record(s.believing(holder), tx, "k", nil), locker.ErrLost)

	require.NoError(t, tx.Commit(s.ctx))
	s.take(once(wish("k", exclusive)))
}

func TestRecordRejectsMisuse(t *testing.T) {
	s := newSite(t)
	tx, holder := s.begin(pgx.ReadCommitted), s.believing(s.take(once(wish("k", exclusive))))
	require.ErrorIs(t, s.store.Record(holder, nil, "k", nil), locker.ErrInvalid)
	require.ErrorIs(t, s.store.Record(holder, tx, "k", make([]byte, 1<<20+1)), locker.ErrInvalid)
	require.ErrorIs(t, s.store.Record(s.ctx, tx, "k", nil), locker.ErrInvalid)
	require.ErrorIs(t, postgres.New(nil).Record(holder, tx, "k", nil), locker.ErrInvalid)
	require.ErrorIs(t, s.client(s.store).Do(s.ctx, "plain", func(ctx context.Context) error {
		return s.store.Record(ctx, tx, "plain", nil)
	}), locker.ErrInvalid)
	require.NoError(t, s.store.Record(holder, tx, "k", make([]byte, 1<<20)))
}

func TestRecordSurvivesACrashWhateverSynchronousCommitIs(t *testing.T) {
	s := ownSite(t)
	s.record(s.take(once(wish("k", exclusive))), "v")

	s.server.Restart()

	s.store = s.open(s.server.URL())
	s.answered(wish("k", exclusive), "v")
}
