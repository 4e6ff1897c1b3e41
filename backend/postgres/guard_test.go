package postgres_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/engine/guard"
	"github.com/locker/locker/internal/testkit/pgtest"
)

var isolationLevels = []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable}

// believing returns the context of a holder that never learns of a loss, as one
// that was frozen just after it had checked.
func (s *site) believing(l lease) context.Context {
	return context.WithValue(s.ctx, guard.ContextKey{}, guard.Source(func(string) (guard.Lease, error) {
		return guard.Lease{Token: l.Token, Fence: l.fence, Remember: remember}, nil
	}))
}

func (s *site) begin(level pgx.TxIsoLevel) pgx.Tx {
	s.t.Helper()
	tx, err := s.pool.BeginTx(s.ctx, pgx.TxOptions{IsoLevel: level})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

func (s *site) guarded(l lease) pgx.Tx {
	s.t.Helper()
	tx := s.begin(pgx.ReadCommitted)
	require.NoError(s.t, s.store.Guard(s.believing(l), tx, l.Key))
	return tx
}

func (s *site) execIn(tx pgx.Tx, sql string) {
	s.t.Helper()
	_, err := tx.Exec(s.ctx, sql)
	require.NoError(s.t, err)
}

func (s *site) inspect(key string) backend.State {
	s.t.Helper()
	state, err := s.store.Features().Inspect(s.ctx, backend.InspectRequest{Key: key})
	require.NoError(s.t, err)
	return state
}

// endings are the ways in which a lease can end.
var endings = map[string]func(*site, lease){
	"release": (*site).release,
	"lapse":   (*site).lapse,
	"minimum hold": func(s *site, l lease) {
		require.NoError(s.t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: l.Key, Token: l.Token, Linger: time.Microsecond}))
	},
	"record": func(s *site, l lease) {
		require.NoError(s.t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: l.Key, Token: l.Token, Remember: long, Tombstone: true}))
	},
	"break": func(s *site, l lease) {
		require.NoError(s.t, s.store.Features().Break(s.ctx, backend.BreakRequest{Key: l.Key, Version: s.inspect(l.Key).Version}))
	},
	"aimed break": func(s *site, l lease) {
		require.NoError(s.t, s.store.Features().BreakFence(s.ctx, backend.BreakFenceRequest{Key: l.Key, Fence: l.fence}))
	},
	"sweep": func(s *site, l lease) {
		s.lapse(l)
		s.sweepNow()
	},
}

func TestGuardKeepsOthersOutHoweverTheLeaseEnds(t *testing.T) {
	t.Parallel()
	t.Run("alone", func(t *testing.T) { newSite(t).checkEndings(t) })
	t.Run("in large batches", func(t *testing.T) {
		s := newSite(t)
		s.padBatches()
		s.checkEndings(t)
	})
}

func (s *site) checkEndings(t *testing.T) {
	one := backend.Mode{Permits: 1}
	for ending, end := range endings {
		for _, modes := range [][2]backend.Mode{{exclusive, exclusive}, {exclusive, reading}, {reading, exclusive}, {one, one}} {
			t.Log(ending, modes)
			key := rand.Text()
			holder, rival := s.take(wish(key, modes[0])), wish(key, modes[1])
			tx := s.guarded(holder)

			end(s, holder)

			require.ErrorIs(t, s.extend(holder), backend.ErrLost)
			s.refuse(rival)
			s.refuse(holder.AcquireRequest)
			s.release(s.take(wish("another key", exclusive)))
			holders := s.inspect(key).Holders
			require.Len(t, holders, 1)
			assert.Zero(t, holders[0].TTL)

			require.NoError(t, tx.Commit(s.ctx))
			assert.Greater(t, s.take(rival).fence, holder.fence)
		}
	}
}

func TestGuardLeavesRoomForThoseWhoDoNotConflict(t *testing.T) {
	s := newSite(t)
	reader := s.take(wish("read", reading))
	s.guarded(reader)
	s.release(reader)
	s.take(wish("read", reading))

	heavy := wish("permits", backend.Mode{Permits: 3})
	heavy.Weight = 2
	holder := s.take(heavy)
	s.guarded(holder)
	s.release(holder)
	s.take(wish("permits", heavy.Mode))
	s.refuse(wish("permits", heavy.Mode))
}

func TestGuardReportsALossAndLeavesTheTransactionUsable(t *testing.T) {
	s := newSite(t)
	s.exec("CREATE TABLE notes (note text)")
	for ending, end := range endings {
		for _, level := range isolationLevels {
			t.Log(ending, level)
			holder := s.take(wish(rand.Text(), exclusive))
			tx := s.begin(level)
			s.execIn(tx, "INSERT INTO notes VALUES ('before')") // the snapshot still has the lease
			end(s, holder)
			s.take(wish(holder.Key, exclusive))

			require.ErrorIs(t, s.store.Guard(s.believing(holder), tx, holder.Key), locker.ErrLost)

			s.execIn(tx, "INSERT INTO notes VALUES ('after')")
			require.NoError(t, tx.Commit(s.ctx))
		}
	}
	assert.EqualValues(t, 2*len(endings)*len(isolationLevels), s.number("SELECT count(*) FROM notes"))
}

func TestGuardJudgesByTheRealClockAndKeepsNothingOnFailure(t *testing.T) {
	s := newSite(t)
	holder := s.take(wish("k", exclusive))
	tx := s.begin(pgx.ReadCommitted) // now() stands still from here
	s.lapse(holder)

	require.ErrorIs(t, s.store.Guard(s.believing(holder), tx, "k"), locker.ErrLost)
	s.take(wish("k", exclusive))
}

func TestGuardIsUndoneOnlyByASavepointFromBeforeIt(t *testing.T) {
	s := newSite(t)
	holder := s.take(wish("k", exclusive))
	tx := s.begin(pgx.ReadCommitted)
	s.execIn(tx, "SAVEPOINT before; SAVEPOINT around")
	require.NoError(t, s.store.Guard(s.believing(holder), tx, "k"))
	s.execIn(tx, "RELEASE around; SAVEPOINT after")
	require.NoError(t, s.extend(holder))
	s.release(holder)

	_, err := tx.Exec(s.ctx, "SELECT 1 / 0")
	require.Error(t, err)
	s.execIn(tx, "ROLLBACK TO after")
	s.refuse(wish("k", exclusive))

	s.execIn(tx, "ROLLBACK TO before")
	s.take(wish("k", exclusive))
}

func TestGuardThatRacesWithATakeoverWinsOrLoses(t *testing.T) {
	s := newSite(t)
	for i := range 60 {
		holder := s.take(wish(rand.Text(), exclusive))
		tx := s.begin(isolationLevels[i%len(isolationLevels)])
		guarded := make(chan error, 1)
		go func() {
			time.Sleep(time.Duration(i) * 50 * time.Microsecond)
			guarded <- s.store.Guard(s.believing(holder), tx, holder.Key)
		}()
		s.release(holder)
		rival := s.acquire(wish(holder.Key, exclusive))

		if err := receive(t, guarded); err == nil {
			require.Equal(t, backend.Busy, rival.Outcome)
		} else {
			require.ErrorIs(t, err, locker.ErrLost)
		}
		require.NoError(t, tx.Commit(s.ctx))
	}
}

func TestGuardAndRenewalsPassEachOther(t *testing.T) {
	s := newSite(t)
	for _, level := range isolationLevels {
		holder := s.take(wish(rand.Text(), exclusive))
		tx := s.begin(level)
		s.execIn(tx, "SELECT 1")
		require.NoError(t, s.extend(holder))

		require.NoError(t, s.store.Guard(s.believing(holder), tx, holder.Key), level)
		require.NoError(t, s.extend(holder))
		s.take(holder.AcquireRequest)
		_, err := s.store.Features().Reserve(s.ctx, backend.ReserveRequest{Key: holder.Key, Token: holder.Token})
		require.NoError(t, err)

		s.release(holder)
		s.refuse(wish(holder.Key, exclusive))
		require.NoError(t, tx.Commit(s.ctx))
	}
}

// Such a snapshot may lack what the last holder wrote.
func TestGuardRefusesASnapshotFromBeforeTheGrant(t *testing.T) {
	s := newSite(t)
	for _, level := range isolationLevels[1:] {
		tx := s.begin(level)
		s.execIn(tx, "SELECT 1")
		holder := s.take(wish(rand.Text(), exclusive))

		err := s.store.Guard(s.believing(holder), tx, holder.Key)

		require.ErrorIs(t, err, locker.ErrLost)
		require.ErrorContains(t, err, "first statement")
		require.NoError(t, tx.Commit(s.ctx))
	}
}

func TestGuardDoesNotMistakeTheCallersSerializationFailureForALoss(t *testing.T) {
	s := newSite(t)
	s.exec("CREATE TABLE notes (note text)")
	holder := s.take(wish("k", exclusive))
	winner, doomed := s.begin(pgx.Serializable), s.begin(pgx.Serializable)
	for _, sql := range []string{"SELECT count(*) FROM notes", "INSERT INTO notes VALUES ('')"} {
		s.execIn(winner, sql)
		s.execIn(doomed, sql)
	}
	require.NoError(t, winner.Commit(s.ctx))

	err := s.store.Guard(s.believing(holder), doomed, "k")

	require.NotErrorIs(t, err, locker.ErrLost)
	var failure *pgconn.PgError
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, "40001", failure.Code)
}

func TestGuardHoldsReadersBackThroughADowngrade(t *testing.T) {
	s := newSite(t)
	downgrade := func(l lease) {
		require.NoError(t, s.store.Features().Downgrade(s.ctx, backend.DowngradeRequest{Key: l.Key, Token: l.Token, Fence: l.fence}))
	}
	holder := s.take(wish("guarded first", exclusive))
	tx := s.guarded(holder)
	downgrade(holder)
	downgrade(holder)
	s.refuse(wish(holder.Key, reading))
	require.NoError(t, tx.Commit(s.ctx))
	s.take(wish(holder.Key, reading))
	require.NoError(t, s.extend(holder))

	holder = s.take(wish("downgraded first", exclusive))
	downgrade(holder)
	s.guarded(holder)
	s.take(wish(holder.Key, reading))
}

func TestGuardHoldsBackTheHolderOfATicket(t *testing.T) {
	s := newSite(t)
	holder := s.take(wish("k", exclusive))
	tx := s.guarded(holder)
	resume := backend.TransferRequest{Key: "k", From: holder.Token, To: rand.Text(), TTL: long}

	_, err := s.store.Features().Transfer(s.ctx, resume)
	require.ErrorIs(t, err, backend.ErrNotApplied)

	require.NoError(t, tx.Commit(s.ctx))
	fence, err := s.store.Features().Transfer(s.ctx, resume)
	require.NoError(t, err)
	assert.Equal(t, holder.fence, fence)
}

func TestFirstWaiterPollsWhileAGuardKeepsTheKey(t *testing.T) {
	s := newSite(t)
	wakes := s.listen(s.store, "a")
	holder, waiter := s.take(wish("k", exclusive)), queued("k", exclusive, "a")
	assert.Equal(t, time.Second, s.refuse(waiter).Recheck)
	tx := s.guarded(holder)

	s.release(holder)

	s.woken(wakes, waiter.Token)
	assert.Less(t, s.refuse(waiter).Recheck, 100*time.Millisecond)
	require.NoError(t, tx.Rollback(s.ctx))
	s.take(waiter)
}

func TestKeyIsDueWithinASecondWhileItMayBeFreedUnseen(t *testing.T) {
	for name, keep := range map[string]func(*site, lease) (free func()){
		"a guard": func(s *site, l lease) func() {
			tx := s.guarded(l)
			return func() { require.NoError(s.t, tx.Commit(s.ctx)) }
		},
		"a lock delay": func(s *site, _ lease) func() {
			s.failOver()
			return s.endDelay
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := stoppedSite(t)
			holder, waiter := s.take(wish("k", exclusive)), waiting("k", exclusive, "a")
			s.refuse(waiter)
			free := keep(s, holder)
			s.release(holder)
			free()

			s.pass(time.Second)
			s.beat("a")

			assert.EqualValues(t, 1, s.number("SELECT count(*) FROM leases WHERE state = 'claimed'"))
		})
	}
}

func TestGuardTimeoutEndsAnIdleTransaction(t *testing.T) {
	s := newSite(t)
	holder := s.take(wish("k", exclusive))
	tx := s.begin(pgx.ReadCommitted)
	impatient := s.open(s.server.URL(), postgres.WithGuardTimeout(100*time.Millisecond))
	require.NoError(t, impatient.Guard(s.believing(holder), tx, "k"))
	s.release(holder)

	s.await("the key is free", func() bool { return s.acquire(wish("k", exclusive)).Outcome == backend.Granted })
	require.Error(t, tx.Commit(s.ctx))
}

func TestGuardTimeoutEndsATransactionThatLeavesItsRowsUnread(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("tcp_user_timeout needs Linux")
	}
	s := newSite(t)
	holder := s.take(wish("k", exclusive))
	tx := s.begin(pgx.ReadCommitted)
	impatient := s.open(s.server.URL(), postgres.WithGuardTimeout(2*time.Second))
	require.NoError(t, impatient.Guard(s.believing(holder), tx, "k"))
	rows, err := tx.Query(s.ctx, "SELECT repeat('x', 10000) FROM generate_series(1, 10000)")
	require.NoError(t, err)
	require.True(t, rows.Next())
	s.release(holder)

	s.await("the key is free", func() bool { return s.acquire(wish("k", exclusive)).Outcome == backend.Granted })
	rows.Close()
	require.Error(t, tx.Commit(s.ctx))
}

func TestGuardTimeoutOnlyShortensAndLastsOneTransaction(t *testing.T) {
	s := newSite(t)
	holder := s.take(wish("k", exclusive))
	for own, want := range map[string]string{"0": "1min", "1d": "1min", "45s": "45s", "40500ms": "40500ms"} {
		conn, err := pgx.Connect(s.ctx, s.server.URL()+"&idle_in_transaction_session_timeout="+own)
		require.NoError(t, err)
		setting := func() (value string) {
			require.NoError(t, conn.QueryRow(s.ctx, "SHOW idle_in_transaction_session_timeout").Scan(&value))
			return value
		}
		require.NoError(t, pgx.BeginFunc(s.ctx, conn, func(tx pgx.Tx) error {
			defer func() { assert.Equal(t, want, setting()) }()
			return s.store.Guard(s.believing(holder), tx, "k")
		}))
		assert.Equal(t, own, setting())
		require.NoError(t, conn.Close(s.ctx))
	}
}

func TestGuardSQLWithTheLeastPrivileges(t *testing.T) {
	s := newSite(t)
	db := stdlib.OpenDBFromPool(pgtest.Pool(t, s.role(leastPrivileges...)))
	defer db.Close()
	holder := s.take(wish("k", exclusive))
	tx, err := db.BeginTx(s.ctx, &sql.TxOptions{Isolation: sql.LevelSerializable})
	require.NoError(t, err)

	require.NoError(t, s.store.GuardSQL(s.believing(holder), tx, "k"))
	s.release(holder)
	s.refuse(wish("k", exclusive))
	require.NoError(t, tx.Commit())

	tx, err = db.BeginTx(s.ctx, nil)
	require.NoError(t, err)
	require.ErrorIs(t, s.store.GuardSQL(s.believing(holder), tx, "k"), locker.ErrLost)
	require.NoError(t, tx.Commit())
}

func TestGuardThroughPgBouncer(t *testing.T) {
	s := newSite(t)
	s.pool = pgtest.Pool(t, pgtest.URL(s.server.StartBouncer(t)))
	s.store = s.openPool(s.pool)
	require.NoError(t, postgres.Migrate(s.ctx, s.pool, postgres.WithSchema(s.schema)))
	for range 8 { // on every session of the pooler
		holder := s.take(wish("k", exclusive))
		tx := s.guarded(holder)
		s.release(holder)
		s.refuse(wish("k", exclusive))
		require.NoError(t, tx.Commit(s.ctx))
	}
}

func TestGuardRejectsMisuse(t *testing.T) {
	s := newSite(t)
	holder := s.take(wish("k", exclusive))
	ctx := s.believing(holder)

	require.ErrorIs(t, s.store.Guard(ctx, nil, "k"), locker.ErrInvalid)
	require.ErrorIs(t, s.store.GuardSQL(ctx, nil, "k"), locker.ErrInvalid)

	tx := s.begin(pgx.ReadCommitted)
	require.ErrorIs(t, s.store.Guard(s.ctx, tx, "k"), locker.ErrInvalid, "a context with no lock")
	require.ErrorIs(t, siteOn(t, s.server).store.Guard(ctx, tx, "k"), locker.ErrLost, "the lock of another store")
	s.execIn(tx, "SET TRANSACTION READ ONLY")
	require.ErrorIs(t, s.store.Guard(ctx, tx, "k"), locker.ErrInvalid)
}

func TestManualsQueryFindsTheSessionThatGuards(t *testing.T) {
	s := newSite(t)
	manual, err := os.ReadFile("../../docs/postgres.md")
	require.NoError(t, err)
	query := regexp.MustCompile(`(?s)SELECT pid, xact_start[^;]*`).FindString(string(manual))
	holder := s.take(wish("k", exclusive))
	s.guarded(holder)
	s.release(holder)

	s.exec("SELECT pg_terminate_backend(pid) FROM (" + strings.Replace(query, "locker.", "", 1) + ") guards")

	s.await("the key is free", func() bool { return s.acquire(wish("k", exclusive)).Outcome == backend.Granted })
}
