package frameworks

import (
	"database/sql"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"
)

const migrationKey = "lock:migrate:shop"

// Each migration leaves a row every time that it runs.
var migrations = fstest.MapFS{
	"1_first.sql":  {Data: []byte("-- +goose Up\nCREATE TABLE IF NOT EXISTS runs (version);\nINSERT INTO runs VALUES (1);\n")},
	"2_second.sql": {Data: []byte("-- +goose Up\nINSERT INTO runs VALUES (2);\n")},
	"3_third.sql":  {Data: []byte("-- +goose NO TRANSACTION\n-- +goose Up\nINSERT INTO runs VALUES (3);\n")},
}

func TestGooseRunsEachMigrationOnce(t *testing.T) {
	onEachStore(t, func(c cluster) {
		file := filepath.Join(c.TempDir(), "shop.db")
		open := func() *sql.DB {
			db, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(30000)&_pragma=synchronous(off)")
			require.NoError(c, err)
			c.Cleanup(func() { assert.NoError(c, db.Close()) })
			return db
		}
		providers := make([]*goose.Provider, 4)
		for i := range providers {
			var err error
			providers[i], err = newMigrator(open(), goose.DialectSQLite3, migrations, c.client())
			require.NoError(c, err)
		}
		// Up creates goose's own table outside the lock, and a provider that loses
		// that race sleeps for a second. This call creates the table beforehand.
		_, err := providers[0].GetDBVersion(c.Context())
		require.NoError(c, err)

		// Hold the key until every provider has seen that migrations are pending.
		barrier, err := c.client().Lock(c.Context(), migrationKey)
		require.NoError(c, err)
		results := make(chan error, len(providers))
		for _, provider := range providers {
			go func() {
				_, err := provider.Up(c.Context())
				results <- err
			}()
		}
		c.awaitKey(migrationKey, waiters(len(providers)))
		require.NoError(c, barrier.Unlock())
		for range providers {
			require.NoError(c, receive(c, results))
		}

		var runs string
		require.NoError(c, open().QueryRow("SELECT group_concat(version) FROM runs").Scan(&runs))
		assert.Equal(c, "1,2,3", runs)
		c.awaitKey(migrationKey, free)
	})
}
