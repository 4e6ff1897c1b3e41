package postgres_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/postgres"
)

func ExampleStore_Guard() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err == nil {
		defer pool.Close()
		err = postgres.Migrate(ctx, pool)
	}
	if err != nil {
		log.Print(err)
		return
	}
	store := postgres.New(pool)
	defer store.Close()
	locks := locker.New(store)
	defer locks.Close()

	err = locks.Do(ctx, "lock:payout:42", func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if err := store.Guard(ctx, tx, "lock:payout:42"); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, "UPDATE payouts SET paid = true WHERE id = 42")
			return err
		})
	})
	if err != nil {
		log.Print(err)
	}
}
