package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/cmd/lockctl/internal/reach"
)

// postgresPool checks the flags. It does not connect.
func (f *serverFlags) postgresPool() (*pgxpool.Pool, error) {
	switch {
	case f.Prefix != "":
		return nil, usagef("PostgreSQL has no --prefix; use --schema to keep locks apart")
	case f.Cluster || f.Sentinel != nil || f.Quorum || f.Sharding || f.Replicas != 0:
		return nil, usagef("--cluster, --sentinel, --quorum, --sharding, --replicas and their variables are for Redis alone")
	case cmp.Or(f.CACert, f.Cert, f.CertKey) != "":
		return nil, usagef("for PostgreSQL, give certificates in the URL, as sslrootcert, sslcert and sslkey")
	case strings.TrimSpace(*f.Postgres) == "":
		return nil, usagef("--postgres needs a URL") // pgx would take a default
	}
	config, err := parsePostgres(strings.TrimSpace(*f.Postgres))
	if err != nil {
		return nil, usagef("bad address for PostgreSQL: %w", err)
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, 5*reach.AnswerTime)
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec // a pooler may keep no statements
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, usagef("bad address for PostgreSQL: %w", err)
	}
	return pool, nil
}

func (f *serverFlags) postgresOptions() []postgres.Option {
	options := []postgres.Option{postgres.WithLockDelay(time.Duration(f.LockDelay))}
	if f.Schema != nil {
		options = append(options, postgres.WithSchema(*f.Schema))
	}
	return options
}

func (f *serverFlags) openPostgres() (*connection, error) {
	pool, err := f.postgresPool()
	if err != nil {
		return nil, err
	}
	return &connection{store: postgres.New(pool, f.postgresOptions()...), pool: pool}, nil
}

type migrateCommand struct {
	Print bool `help:"Print the SQL, for a migration tool of your own, and connect to nothing."`
}

func (*migrateCommand) Help() string {
	return `It is safe to run again, and from many machines at once. Redis needs no migration.`
}

func (c *migrateCommand) Run(server *serverFlags) error {
	if c.Print {
		scripts, err := postgres.Migrations(server.postgresOptions()...)
		if err != nil {
			return err
		}
		for i := range scripts {
			scripts[i] = fmt.Sprintf("-- Migration %d\n%s", i+1, scripts[i])
		}
		return write([]byte(strings.Join(scripts, "\n")))
	}
	if server.Postgres == nil {
		return usagef("only PostgreSQL needs a migration: give --postgres or set LOCKCTL_POSTGRES")
	}
	pool, err := server.postgresPool()
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := postgres.Migrate(context.Background(), pool, server.postgresOptions()...); err != nil {
		return err
	}
	return write([]byte("the schema is up to date\n"))
}
