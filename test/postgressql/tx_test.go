package postgressql

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/postgres"
)

func (s *site) gorm(db *sql.DB, prepare bool) *gorm.DB {
	orm, err := gorm.Open(gormpostgres.New(gormpostgres.Config{Conn: db}), &gorm.Config{PrepareStmt: prepare})
	require.NoError(s, err)
	return orm
}

// beginners returns each library's way to begin a transaction.
func (s *site) beginners(db *sql.DB) map[string]func() postgres.Tx {
	withGORM := func(orm *gorm.DB) func() postgres.Tx {
		return func() postgres.Tx { return orm.Begin().Statement.ConnPool.(postgres.Tx) }
	}
	return map[string]func() postgres.Tx{
		"database/sql": func() postgres.Tx {
			tx, err := db.BeginTx(s.ctx, &sql.TxOptions{Isolation: sql.LevelSerializable})
			require.NoError(s, err)
			return tx
		},
		"sqlx":           func() postgres.Tx { return sqlx.NewDb(db, s.driver).MustBegin() },
		"GORM":           withGORM(s.gorm(db, false)),
		"GORM, prepared": withGORM(s.gorm(db, true)),
	}
}

func TestGuardKeepsTheKeyUntilEachLibrarysTransactionEnds(t *testing.T) {
	withEachDriver(t, func(s *site) {
		db := s.db(s.server.URL())
		store := s.store(db)
		locks := s.client(store)
		for name, begin := range s.beginners(db) {
			lock, err := locks.TryLock(s.ctx, "k", locker.WithTTL(long))
			require.NoError(s, err, name)
			tx := begin()
			require.NoError(s, store.GuardSQL(lock.Context(), tx, "k"), name)
			require.NoError(s, lock.Unlock())

			_, err = locks.TryLock(s.ctx, "k")
			require.ErrorIs(s, err, locker.ErrBusy, name)
			require.NoError(s, tx.Commit(), name)
		}
	})
}

func TestRecordCommitsOrNotWithEachLibrarysTransaction(t *testing.T) {
	withEachDriver(t, func(s *site) {
		db := s.db(s.server.URL())
		store := s.store(db)
		locks := s.client(store)
		for name, begin := range s.beginners(db) {
			for _, c := range []struct {
				recorded, want []byte
				end            func(postgres.Tx) error
			}{
				{[]byte("\x00\\x\xff"), []byte("\x00\\x\xff"), postgres.Tx.Commit},
				{nil, nil, postgres.Tx.Commit},
				{[]byte("recorded"), []byte("returned"), postgres.Tx.Rollback},
			} {
				key := rand.Text()
				work := func(ctx context.Context) ([]byte, error) {
					tx := begin()
					require.NoError(s, store.RecordSQL(ctx, tx, key, c.recorded), name)
					return []byte("returned"), c.end(tx)
				}
				_, _, err := locks.OnceValue(s.ctx, key, long, work, locker.WithFingerprint(string(c.recorded)))
				require.NoError(s, err, name)
				_, _, err = locks.OnceValue(s.ctx, key, long, work, locker.WithFingerprint("other"))
				assert.Equal(s, c.recorded != nil, errors.Is(err, locker.ErrMismatch), "%s: %v", name, err)
				result, done, err := locks.Result(s.ctx, key)
				require.NoError(s, err, name)
				assert.True(s, done, name)
				assert.Equal(s, c.want, result, name)

				value, ran, err := locks.OnceValue(s.ctx, key, long, work)
				require.NoError(s, err, name)
				assert.False(s, ran, name)
				assert.Equal(s, c.want, value, name)
			}
		}
	})
}

func TestOnlyATransactionIsAccepted(t *testing.T) {
	t.Parallel()
	s := newSite(t, shared.Server(t), drivers["pgx"])
	db := s.db(s.server.URL())
	for _, pool := range []gorm.ConnPool{db, new(sql.Conn), new(sqlx.DB), s.gorm(db, false).Statement.ConnPool, s.gorm(db, true).Statement.ConnPool} {
		assert.NotImplements(t, (*postgres.Tx)(nil), pool)
	}

	store := s.store(db)
	_, err := s.client(store).Once(s.ctx, "k", long, func(ctx context.Context) error {
		for _, tx := range []postgres.Tx{nil, (*sql.Tx)(nil), (*sqlx.Tx)(nil), (*gorm.PreparedStmtTX)(nil)} {
			require.ErrorIs(t, store.GuardSQL(ctx, tx, "k"), locker.ErrInvalid)
			require.ErrorIs(t, store.RecordSQL(ctx, tx, "k", nil), locker.ErrInvalid)
		}
		return nil
	})
	require.NoError(t, err)
}
