package sqlstore

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/sqlstore"
)

// guarded returns a lock on "key", and a transaction that guards it.
func (a app) guarded(t *testing.T, level sql.IsolationLevel, opts ...locker.LockOption) (*locker.Lock, *sql.Tx) {
	lock := a.lock(t, "key", opts...)
	tx := a.begin(t, &sql.TxOptions{Isolation: level})
	require.NoError(t, a.store.Guard(lock.Context(), tx, "key"))
	return lock, tx
}

func (a app) requireBusy(t *testing.T, opts ...locker.LockOption) {
	t.Helper()
	_, err := a.TryLock(t.Context(), "key", opts...)
	require.ErrorIs(t, err, locker.ErrBusy)
}

func (a app) requireFree(t *testing.T, opts ...locker.LockOption) {
	t.Helper()
	lock, err := a.TryLock(t.Context(), "key", opts...)
	require.NoError(t, err)
	require.NoError(t, lock.Unlock())
}

func TestGuardOutlastsItsLock(t *testing.T) {
	on(t, servers, func(t *testing.T, s *site) {
		a, rival := s.app(), s.app()
		for _, level := range []sql.IsolationLevel{sql.LevelReadUncommitted, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
			for _, end := range []func(*locker.Lock) error{
				(*locker.Lock).Unlock,
				func(*locker.Lock) error { return rival.Break(t.Context(), "key") },
			} {
				lock, tx := a.guarded(t, level)
				require.NoError(t, lock.Extend(t.Context(), time.Minute), "a guard must not hold up a renewal, at %v", level)
				require.NoError(t, end(lock))
				rival.requireBusy(t)
				require.NoError(t, tx.Commit())
				rival.requireFree(t)
				_ = lock.Unlock()
			}
		}
	})
}

func TestGuardOutlastsALapseAndHoldsUpNoOtherKey(t *testing.T) {
	on(t, servers, func(t *testing.T, s *site) {
		a, rival := s.app(), s.app()
		_, tx := a.guarded(t, sql.LevelDefault, locker.WithTTL(2*shortTTL), locker.WithoutRenewal())
		granted := make(chan error, 1)
		go func() {
			granted <- rival.Do(t.Context(), "key", func(context.Context) error { return nil }, locker.WithWait(patience))
		}()
		rival.awaitOnlyAGuard(t, "key")
		together(200, func(i int) {
			assert.NoError(t, rival.Do(t.Context(), strconv.Itoa(i), func(context.Context) error { return nil }, locker.WithWait(patience)))
		})
		require.Empty(t, granted)
		require.NoError(t, tx.Commit())
		require.NoError(t, <-granted)
	})
}

func TestGuardKeepsOnlyWhatItsLockHad(t *testing.T) {
	on(t, servers, func(t *testing.T, s *site) {
		a, rival := s.app(), s.app()
		lock, tx := a.guarded(t, sql.LevelDefault, locker.Shared())
		require.NoError(t, lock.Unlock())
		rival.requireFree(t, locker.Shared())
		rival.requireBusy(t)
		require.NoError(t, tx.Commit())

		lock, tx = a.guarded(t, sql.LevelDefault)
		require.NoError(t, lock.Downgrade(t.Context()))
		rival.requireBusy(t, locker.Shared())
		require.NoError(t, tx.Commit())
		rival.requireFree(t, locker.Shared())
		require.NoError(t, lock.Unlock())

		lock, tx = a.guarded(t, sql.LevelDefault)
		ticket, err := lock.Detach(t.Context(), time.Minute)
		require.NoError(t, err)
		_, err = rival.Resume(t.Context(), ticket, locker.WithWait(0))
		require.ErrorContains(t, err, "guarded transaction")
		require.NoError(t, tx.Commit())
		lock, err = rival.Resume(t.Context(), ticket)
		require.NoError(t, err)
		require.NoError(t, rival.store.Guard(lock.Context(), rival.begin(t, nil), "key"))
	})
}

func TestGuardRefusesALockThatIsNotHeld(t *testing.T) {
	on(t, databases, func(t *testing.T, s *site) {
		a := s.app()
		lock := a.lock(t, "key", locker.WithTTL(time.Hour))
		require.NoError(t, s.app().Break(t.Context(), "key"))
		tx := a.begin(t, nil)
		require.ErrorIs(t, a.store.Guard(context.WithoutCancel(lock.Context()), tx, "key"), locker.ErrLost)
		require.NoError(t, tx.Rollback())

		lock, tx = a.lock(t, "key"), a.begin(t, nil)
		require.ErrorIs(t, a.store.Guard(t.Context(), tx, "key"), locker.ErrInvalid)
		require.ErrorIs(t, a.store.Guard(lock.Context(), tx, "another key"), locker.ErrInvalid)
		require.ErrorIs(t, a.store.Guard(lock.Context(), nil, "key"), locker.ErrInvalid)
		require.ErrorIs(t, a.store.Guard(lock.Context(), (*sql.Tx)(nil), "key"), locker.ErrInvalid)
		require.ErrorContains(t, a.store.Record(lock.Context(), tx, "key", nil), "not held by Once")
	})
}

// At this level, looking for a row that is not there locks the gap where new rows go.
func TestFailedGuardHoldsUpNoOtherKey(t *testing.T) {
	on(t, servers, func(t *testing.T, s *site) {
		a, elsewhere := s.app(), siteOn(t, s.server).migrated().app()
		lock, tx := elsewhere.lock(t, "key"), a.begin(t, &sql.TxOptions{Isolation: sql.LevelSerializable})
		require.ErrorIs(t, a.store.Guard(lock.Context(), tx, "key"), locker.ErrLost)
		a.lock(t, "another key")
		require.NoError(t, tx.Rollback())
	})
}

func TestGuardRefusesASnapshotFromBeforeTheGrant(t *testing.T) {
	on(t, databases, func(t *testing.T, s *site) {
		if s.server == nil {
			slow(t) // SQLite's refusal looks like a wait for its writer
		}
		a := s.app()
		tx := a.begin(t, nil)
		require.NoError(t, tx.QueryRow("SELECT COUNT(*) FROM locker_state").Scan(new(int)))
		lock := a.lock(t, "key", locker.WithTTL(time.Hour))
		err := a.store.Guard(lock.Context(), tx, "key")
		if s.server != nil {
			require.ErrorIs(t, err, locker.ErrLost)
		} else {
			require.ErrorContains(t, err, "first statement")
		}
	})
}

func TestSQLitesGuardKeepsEveryOtherWriterOut(t *testing.T) {
	on(t, []database{sqLite}, func(t *testing.T, s *site) {
		a, rival := s.app(), s.app()
		lock, tx := a.guarded(t, sql.LevelDefault, locker.WithTTL(shortTTL), locker.WithoutRenewal())
		<-lock.Context().Done()
		_, err := rival.Lock(t.Context(), "key", locker.WithWait(shortTTL))
		require.Error(t, err)
		require.NoError(t, tx.Commit())
		require.NoError(t, rival.lock(t, "key").Unlock())
	})
}

func TestMariaDBEndsAGuardedTransactionThatIsIdle(t *testing.T) {
	on(t, []database{mariaDB}, func(t *testing.T, s *site) {
		lock, tx := s.app(sqlstore.WithGuardTimeout(time.Millisecond)).guarded(t, sql.LevelDefault)
		require.NoError(t, lock.Unlock())
		s.app().lock(t, "key")
		require.Error(t, tx.Commit())
	})
}

var errAfterCommit = errors.New("a failure after the commit")

func TestRecordStandsOrFallsWithItsTransaction(t *testing.T) {
	on(t, databases, func(t *testing.T, s *site) {
		a, later := s.app(), s.app()
		if s.server != nil {
			a = s.appOn(s.open(worstSession))
		}
		large := bytes.Repeat([]byte{0, 0x80, 0xff, '\''}, 1<<18)
		for name, c := range map[string]struct {
			recorded []byte
			end      func(*sql.Tx) error
			returned error
			want     []byte // nil if the work runs again
		}{
			"committed":                {[]byte("recorded"), (*sql.Tx).Commit, nil, []byte("recorded")},
			"committed, and large":     {large, (*sql.Tx).Commit, nil, large},
			"committed, and then fail": {[]byte("recorded"), (*sql.Tx).Commit, errAfterCommit, []byte("recorded")},
			"rolled back":              {[]byte("recorded"), (*sql.Tx).Rollback, nil, []byte("returned")},
			"rolled back, and fail":    {[]byte("recorded"), (*sql.Tx).Rollback, errAfterCommit, nil},
		} {
			_, _, err := a.OnceValue(t.Context(), name, time.Hour, func(ctx context.Context) ([]byte, error) {
				tx := a.begin(t, nil)
				require.ErrorIs(t, a.store.Record(ctx, tx, name, append(large, 0)), locker.ErrInvalid)
				require.NoError(t, a.store.Record(ctx, tx, name, c.recorded))
				require.NoError(t, c.end(tx))
				return []byte("returned"), c.returned
			})
			require.ErrorIs(t, err, c.returned, name)

			value, ran, err := later.OnceValue(t.Context(), name, time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
			require.NoError(t, err, name)
			assert.Equal(t, c.want == nil, ran, name)
			assert.Equal(t, c.want, value, name)

			require.NoError(t, later.Forget(t.Context(), name))
			ran, err = later.Once(t.Context(), name, time.Hour, func(context.Context) error { return nil })
			require.NoError(t, err, name)
			assert.True(t, ran, "%s, and then forgotten", name)
		}
	})
}

// recordIn requires that Record works in the transaction that transact gives.
func (a app) recordIn(t *testing.T, key string, transact func(func(sqlstore.Tx) error) error) {
	_, err := a.Once(t.Context(), key, time.Hour, func(ctx context.Context) error {
		return transact(func(tx sqlstore.Tx) error {
			return errors.Join(a.store.Guard(ctx, tx, key), a.store.Record(ctx, tx, key, []byte(key)))
		})
	})
	require.NoError(t, err)
	value, _, err := a.OnceValue(t.Context(), key, time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
	require.NoError(t, err)
	assert.Equal(t, key, string(value))
}

func TestGuardsWorkWithSqlxAndGORM(t *testing.T) {
	on(t, databases, func(t *testing.T, s *site) {
		a := s.app()
		assert.NotImplements(t, (*sqlstore.Tx)(nil), a.db)
		a.recordIn(t, "sqlx", func(work func(sqlstore.Tx) error) error {
			tx := sqlx.NewDb(a.db, "mysql").MustBegin()
			return errors.Join(work(tx), tx.Commit())
		})

		for _, prepare := range []bool{false, true} {
			// GORM writes no SQL here, so one dialector serves for all.
			orm, err := gorm.Open(gormmysql.New(gormmysql.Config{Conn: a.db, SkipInitializeWithVersion: true}), &gorm.Config{PrepareStmt: prepare})
			require.NoError(t, err)
			assert.NotImplements(t, (*sqlstore.Tx)(nil), orm.Statement.ConnPool)
			for round := range 2 { // the second finds its statements prepared
				a.recordIn(t, "gorm "+strconv.FormatBool(prepare)+strconv.Itoa(round), func(work func(sqlstore.Tx) error) error {
					return orm.Transaction(func(tx *gorm.DB) error { return work(tx.Statement.ConnPool.(sqlstore.Tx)) })
				})
			}
		}
	})
}
