package sqlstore

import (
	"database/sql"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/sqlstore"
	"github.com/locker/locker/internal/testkit/adaptertest"
)

func TestMissingSchemaIsRefusedUntilTheUsersOwnToolMakesIt(t *testing.T) {
	t.Parallel()
	for d, migrations := range map[database][][]string{mariaDB: sqlstore.MySQLMigrations(), sqLite: sqlstore.SQLiteMigrations()} {
		s := d.site(t)
		store := s.store()
		adaptertest.Fails(t, store, locker.ErrRefused, "create the schema with Migrate")
		for _, statement := range slices.Concat(migrations...) {
			s.exec(statement)
		}
		adaptertest.Use(t, store)
	}
}

func TestMissingPrivilegeIsRefusedWithItsCure(t *testing.T) {
	on(t, servers, func(t *testing.T, s *site) {
		dsn := s.user("SELECT, INSERT, UPDATE, DELETE", "")
		store := s.storeOn(s.openDSN(dsn))
		adaptertest.Fails(t, store, locker.ErrRefused, leastPrivileges)
		require.ErrorIs(t, store.Migrate(t.Context()), locker.ErrRefused)

		s.exec("GRANT EXECUTE ON " + s.name + ".* TO " + s.name)
		store = s.storeOn(s.openDSN(dsn))
		require.NoError(t, store.Migrate(t.Context()), "with nothing to do, it needs no right to")
		adaptertest.Use(t, store)

		adaptertest.Fails(t, s.storeOn(s.openDSN(strings.Replace(dsn, "secret", "wrong", 1))), locker.ErrRefused, "the password")
		adaptertest.Fails(t, s.storeOn(s.openDSN(s.server.DSN(""))), locker.ErrRefused, "name a database")
		adaptertest.Fails(t, s.storeOn(s.openDSN(s.server.DSN("none"))), locker.ErrRefused, "name a database")
		for _, param := range []string{"nonsense=1", "charset=nonsense", "autocommit=7", "time_zone=%27nonsense%27"} {
			adaptertest.Fails(t, s.storeOn(s.open(param)), locker.ErrRefused, "the parameters in the DSN")
		}
	})
}

// A dump leaves procedures out unless it is asked for them.
func TestMigrateRestoresProceduresAndKeepsLocks(t *testing.T) {
	on(t, servers, func(t *testing.T, s *site) {
		s.app().lock(t, "key", locker.WithTTL(time.Hour))
		s.exec("DROP PROCEDURE locker_load")
		adaptertest.Fails(t, s.store(), locker.ErrRefused, "Migrate")
		require.NoError(t, s.storeOn(s.open(worstSession+"&interpolateParams=true")).Migrate(t.Context()))
		s.app().requireBusy(t)
	})
}

func TestNewerSchemaIsLeftAlone(t *testing.T) {
	on(t, databases, func(t *testing.T, s *site) {
		s.exec("UPDATE locker_state SET schema_version = 99")
		adaptertest.Use(t, s.migrated().store())
		assert.Equal(t, 99, s.number("SELECT schema_version FROM locker_state"))
	})
}

func TestSQLiteAsPeopleOpenIt(t *testing.T) {
	t.Parallel()
	s := &site{t: t}
	for _, dsn := range []string{":memory:", filepath.Join(t.TempDir(), "no journal mode and no busy timeout.db")} {
		db := s.openDSN(dsn)
		if dsn == ":memory:" {
			err := s.storeOn(db).Migrate(t.Context())
			require.ErrorIs(t, err, locker.ErrInvalid)
			require.ErrorContains(t, err, "SetMaxOpenConns(1)")
			db.SetMaxOpenConns(1)
		}
		store := s.storeOn(db)
		require.NoError(t, store.Migrate(t.Context()))
		adaptertest.Use(t, store)
	}

	junk := filepath.Join(t.TempDir(), "junk.db")
	require.NoError(t, os.WriteFile(junk, []byte(strings.Repeat("not a database\n", 100)), 0o600))
	for _, path := range []string{junk, filepath.Join(t.TempDir(), "no such folder", "app.db")} {
		adaptertest.Fails(t, s.storeOn(s.openDSN(path)), locker.ErrRefused, "the file's path")
	}
}

func TestBadArgumentsAreInvalid(t *testing.T) {
	s := sqLite.site(t).migrated()
	closed := s.store()
	require.NoError(t, closed.Close())
	for text, store := range map[string]*sqlstore.Store{
		"is nil":        sqlstore.NewMySQL((*sql.DB)(nil)),
		"nil option":    s.store(nil),
		"lock delay":    s.store(sqlstore.WithLockDelay(-1)),
		"guard timeout": s.store(sqlstore.WithGuardTimeout(-1)),
		"is closed":     closed,
	} {
		adaptertest.Fails(t, store, locker.ErrInvalid, text)
		require.NoError(t, store.Close())
	}
	require.ErrorIs(t, sqlstore.NewSQLite(nil).Migrate(t.Context()), locker.ErrInvalid)
}
