package sqlstore

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/sqlstore"
	"github.com/locker/locker/internal/testkit/adaptertest"
)

func (a app) assertResult(t *testing.T, key, want string) {
	t.Helper()
	value, done, err := a.Result(t.Context(), key)
	require.NoError(t, err)
	assert.Equal(t, want != "", done)
	assert.Equal(t, want, string(value))
}

func TestRecordHasItsCallsFingerprintAndIsAResultAtOnce(t *testing.T) {
	on(t, databases, func(t *testing.T, s *site) {
		a, other := s.app(), s.app()
		if s.server != nil {
			a = s.appOn(s.openDSN(s.user(leastPrivileges, worstSession)))
		}
		for key, returned := range map[string]error{"succeeds": nil, "fails": errAfterCommit} {
			again := func(fingerprint string) ([]byte, error) {
				value, _, err := other.OnceValue(t.Context(), key, time.Hour, func(context.Context) ([]byte, error) { return nil, nil },
					locker.WithFingerprint(fingerprint))
				return value, err
			}
			_, err := a.Once(t.Context(), key, time.Hour, func(ctx context.Context) error {
				tx := a.begin(t, nil)
				require.NoError(t, a.store.Record(ctx, tx, key, []byte("recorded")))
				other.assertResult(t, key, "")
				require.NoError(t, tx.Commit())
				other.assertResult(t, key, "recorded")
				return returned
			}, locker.WithFingerprint("own"))
			require.ErrorIs(t, err, returned, key)

			_, err = again("other")
			require.ErrorIs(t, err, locker.ErrMismatch, key)
			value, err := again("own")
			require.NoError(t, err, key)
			assert.Equal(t, "recorded", string(value), key)
		}
	})
}

func TestVersion1IsRefusedUntilItIsMigrated(t *testing.T) {
	t.Parallel()
	for d, migrations := range map[database][][]string{mariaDB: sqlstore.MySQLMigrations(), sqLite: sqlstore.SQLiteMigrations()} {
		s := d.site(t)
		for _, statement := range migrations[0] {
			s.exec(statement)
		}
		store := s.store()
		adaptertest.Fails(t, store, locker.ErrRefused, "with Migrate")
		require.NoError(t, store.Migrate(t.Context()))
		adaptertest.Use(t, store)
	}
}

func TestMigrationLetsRequestsPastAnOpenTransaction(t *testing.T) {
	slow(t)
	on(t, []database{mariaDB}, func(t *testing.T, s *site) {
		s.exec("ALTER TABLE locker_guards DROP COLUMN fingerprint")
		s.exec("UPDATE locker_state SET schema_version = 1")
		a := s.app()
		tx := a.begin(t, nil)
		_, err := tx.ExecContext(t.Context(), "DO (SELECT COUNT(*) FROM locker_guards)")
		require.NoError(t, err)
		migrated := make(chan error, 1)
		go func() { migrated <- a.store.Migrate(t.Context()) }()
		await(t, "the migration to wait", func() bool {
			return s.number("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE LIKE '%metadata lock'") > 0
		})

		assert.Zero(t, s.number("SELECT COUNT(*) FROM locker_guards"))

		require.NoError(t, tx.Commit())
		require.NoError(t, <-migrated)
		adaptertest.Use(t, a.store)
	})
}
