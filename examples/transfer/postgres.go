package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/postgres"
)

// timeLimit turns a deadlock into a failure.
const timeLimit = 2 * time.Minute

// errBadURL does not quote the URL, which may hold a password.
var errBadURL = errors.New("DATABASE_URL must be postgres://[user[:password]@]host[:port]/database, with the password percent-encoded")

type postgresBank struct {
	pool  *pgxpool.Pool
	store *postgres.Store
	table string
}

func (b postgresBank) move(ctx context.Context, o order) error {
	return pgx.BeginFunc(ctx, b.pool, func(tx pgx.Tx) error {
		// From here until the commit nobody else gets these keys, even if this
		// process freezes for longer than its leases.
		for _, key := range o.keys() {
			if err := b.store.Guard(ctx, tx, key); err != nil {
				return err
			}
		}
		var from, to int
		read := "SELECT f.balance, t.balance FROM " + b.table + " f, " + b.table + " t WHERE f.name = $1 AND t.name = $2"
		if err := tx.QueryRow(ctx, read, o.from, o.to).Scan(&from, &to); err != nil {
			return err
		}
		checkForFraud()
		write := "UPDATE " + b.table + " SET balance = $2 WHERE name = $1"
		if _, err := tx.Exec(ctx, write, o.from, from-o.amount); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, write, o.to, to+o.amount)
		return err
	})
}

func (b postgresBank) newLocks() *locker.Client { return locker.New(b.store) }

func (b postgresBank) open(ctx context.Context, account string) error {
	_, err := b.pool.Exec(ctx, "INSERT INTO "+b.table+" VALUES ($1, $2)", account, opening)
	return err
}

func (b postgresBank) balance(ctx context.Context, account string) (balance int, err error) {
	err = b.pool.QueryRow(ctx, "SELECT balance FROM "+b.table+" WHERE name = $1", account).Scan(&balance)
	return balance, err
}

// runOnPostgres runs the example in two new schemas, which it then drops.
func runOnPostgres(url string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()

	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return errBadURL
	}
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec // in case the URL is that of a PgBouncer
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()
	fmt.Println("Using the database in DATABASE_URL.")

	data := "locker_example_" + strings.ToLower(rand.Text())
	locks := data + "_locks"
	if err := postgres.Migrate(ctx, pool, postgres.WithSchema(locks)); err != nil {
		return err
	}
	defer func() {
		_, dropErr := pool.Exec(context.WithoutCancel(ctx), "DROP SCHEMA IF EXISTS "+data+", "+locks+" CASCADE")
		err = errors.Join(err, dropErr)
	}()
	if _, err := pool.Exec(ctx, "CREATE SCHEMA "+data+" CREATE TABLE accounts (name text PRIMARY KEY, balance integer NOT NULL)"); err != nil {
		return err
	}

	store := postgres.New(pool, postgres.WithSchema(locks))
	defer store.Close()
	return run(ctx, postgresBank{pool: pool, store: store, table: data + ".accounts"})
}
