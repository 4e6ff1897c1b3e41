package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/locker/locker/internal/engine/guard"
)

// Record is [Store.Guard] for the function of Once or OnceValue. It also writes the
// record of that work in tx, with this value and the call's fingerprint, so that both
// commit or neither does. It returns locker.ErrInvalid for any other lock, and for a
// value of over 1 MiB.
//
// After tx has committed, other callers get the value and do not run the function, even
// if this run of it goes on to return another value, fail, or die with its process.
// The time to remember counts from the call of Record. After a rollback nothing is
// recorded, and Once goes by what the function returns.
//
// Record makes the commit of tx wait for the disk and for any synchronous standby,
// whatever synchronous_commit was.
func (s *Store) Record(ctx context.Context, tx pgx.Tx, key string, value []byte) error {
	if err := guard.CheckTx(tx); err != nil {
		return err
	}
	return s.record(ctx, pgxSession{tx}, key, value)
}

// RecordSQL is [Store.Record] for database/sql.
func (s *Store) RecordSQL(ctx context.Context, tx Tx, key string, value []byte) error {
	if err := guard.CheckTx(tx); err != nil {
		return err
	}
	return s.record(ctx, sqlSession{db: tx}, key, value)
}

func (s *Store) record(ctx context.Context, tx session, key string, value []byte) error {
	if s.invalid != nil {
		return s.invalid
	}
	lease, err := guard.PinOnce(ctx, key, value)
	if err != nil {
		return err
	}
	return s.tie(ctx, tx, key, lease, "add_recording($1, $2, $3, $4, $5, $6, $7)", int64(toMicros(lease.Remember)), value, []byte(lease.Fingerprint))
}
