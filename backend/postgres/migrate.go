package postgres

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/locker/locker/internal/engine/rpc"
)

// schemaVersion is the number of migrations. Each is a directory of sql, whose
// files run in order of their names and never change once they are released.
const schemaVersion = 2

//go:embed sql
var sqlFiles embed.FS

// Migrations returns the SQL that [Migrate] runs, for a migration tool of your
// own. The first script creates the schema, and later releases append others.
// Run each once, in order and in a transaction.
func Migrations(opts ...Option) ([]string, error) {
	c, err := configure(opts)
	if err != nil {
		return nil, err
	}
	scripts, err := c.scripts()
	if err != nil {
		return nil, err
	}
	scripts[0] = c.createSchema() + "\n\n" + scripts[0]
	return scripts, nil
}

func (c *config) createSchema() string { return "CREATE SCHEMA IF NOT EXISTS " + c.quoted() + ";" }

func (c *config) scripts() ([]string, error) {
	scripts := make([]string, schemaVersion)
	for i := range scripts {
		names, err := fs.Glob(sqlFiles, fmt.Sprintf("sql/%d/*.sql", i+1))
		if err != nil {
			return nil, err
		}
		parts := make([]string, len(names))
		for j, name := range names {
			text, err := sqlFiles.ReadFile(name)
			if err != nil {
				return nil, err
			}
			parts[j] = strings.ReplaceAll(string(text), "{schema}", c.quoted())
		}
		scripts[i] = strings.Join(parts, "\n")
	}
	return scripts, nil
}

// Migrate creates the schema or brings it up to date, all or nothing. Any number
// of processes may call it at once. If the schema is up to date, or newer than
// this release, Migrate changes nothing and needs no privilege to change it. Earlier
// releases keep working on a newer schema, so migrate first and then deploy.
//
// The role that creates the schema owns it. Any other needs only
//
//	GRANT USAGE ON SCHEMA locker TO app;
//	GRANT EXECUTE ON FUNCTION locker.apply, locker.guard TO app;
func Migrate(ctx context.Context, pool *pgxpool.Pool, opts ...Option) error {
	c, err := configure(opts)
	if err != nil {
		return err
	}
	if pool == nil {
		return errNilPool
	}
	return c.upgrade(ctx, pgxSession{pool}, func() error {
		return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
			return c.migrate(ctx, pgxSession{tx})
		})
	})
}

// MigrateSQL is [Migrate] for database/sql, with any driver for PostgreSQL.
func MigrateSQL(ctx context.Context, db *sql.DB, opts ...Option) error {
	c, err := configure(opts)
	if err != nil {
		return err
	}
	if db == nil {
		return errNilDB
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return c.classifyDial(err, false)
	}
	defer func() { _ = conn.Close() }()
	outside := sessionOn(conn)
	return c.upgrade(ctx, outside, func() error {
		tx, err := conn.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := c.migrate(ctx, sqlSession{db: tx, options: outside.options}); err != nil {
			return err
		}
		return tx.Commit()
	})
}

// upgrade calls migrate if the schema is out of date, and gives any failure its cure.
// The usual case takes no lock, so a process that freezes in it holds nobody up.
func (c *config) upgrade(ctx context.Context, db session, migrate func() error) error {
	_, version, err := c.installed(ctx, db)
	if err == nil && version < schemaVersion {
		err = migrate()
	}
	switch code := sqlState(err); {
	case err == nil:
		return nil
	case code == insufficientPrivilege:
		return rpc.Refused(fmt.Errorf("cannot migrate schema %s: %w", c.quoted(), err), "use a role that owns it, or that has CREATE on the database")
	case code == duplicateTable || code == duplicateObject || code == duplicateFunction:
		return rpc.Refused(fmt.Errorf("cannot migrate schema %s: %w", c.quoted(), err), "name one that holds nothing else")
	default:
		return c.classify(err)
	}
}

// installed reports whether the schema exists, and how many migrations it has had.
func (c *config) installed(ctx context.Context, db session) (exists bool, version int, err error) {
	var hasVersion bool
	err = db.scan(ctx, `
		SELECT count(*) > 0, count(p.oid) > 0 FROM pg_catalog.pg_namespace n
		LEFT JOIN pg_catalog.pg_proc p ON p.pronamespace = n.oid AND p.proname = 'schema_version'
		WHERE n.nspname = $1`, []any{c.schema}, &exists, &hasVersion)
	if err == nil && hasVersion {
		err = db.scan(ctx, "SELECT "+c.quoted()+".schema_version()", nil, &version)
	}
	return exists, version, err
}

// migrate runs the scripts that the schema lacks. The transaction must be at read committed:
// at a stricter level, one who waited for the lock would not see what was done.
func (c *config) migrate(ctx context.Context, tx session) error {
	// The timeout ends the transaction of a process that freezes while it has the lock.
	err := tx.exec(ctx, "SET LOCAL idle_in_transaction_session_timeout = '10s'; SELECT pg_advisory_xact_lock(x'6c6f636b'::integer, 0)")
	if err != nil {
		return err
	}
	exists, version, err := c.installed(ctx, tx)
	if err == nil && !exists { // even IF NOT EXISTS needs CREATE on the database
		err = tx.exec(ctx, c.createSchema())
	}
	if err != nil {
		return err
	}

	scripts, err := c.scripts()
	if err != nil {
		return err
	}
	for _, script := range scripts[min(version, len(scripts)):] {
		if err := tx.exec(ctx, script); err != nil {
			return err
		}
	}
	return nil
}
