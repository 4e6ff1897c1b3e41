package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"

	"github.com/locker/locker/internal/engine/guard"
	"github.com/locker/locker/internal/engine/rpc"
)

// Tx is a transaction: a [*sql.Tx], a *sqlx.Tx, or the Statement.ConnPool of a GORM
// transaction. A [*sql.DB] is not one, since a guard outside a transaction guards nothing.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	Commit() error
	Rollback() error
}

// Guard makes tx commit only under the lock on key that ctx carries. It returns locker.ErrLost
// unless that lock is held. Otherwise nobody who would conflict with the lock is granted the key
// until tx ends, even if the lock is unlocked, lapses or is broken meanwhile. After an error, roll
// tx back.
//
// The transaction must be in the store's database. Call Guard first: a snapshot from before the
// grant is stale, and gets an error.
//
// MariaDB ends tx if it is idle for too long; see [WithGuardTimeout].
func (s *Store) Guard(ctx context.Context, tx Tx, key string) error {
	lease, err := guard.Pin(ctx, key)
	lease.Remember, lease.Fingerprint = 0, ""
	return s.guard(ctx, tx, key, lease, nil, err)
}

// Record is [Store.Guard] for the function of Once or OnceValue. It also writes the record that
// the work is done, with a value of up to 1 MiB, in tx. So the work and its record commit together
// or not at all, and no crash makes the work run twice.
//
// The record lasts for Once's time to remember, and has the call's fingerprint. After tx has
// committed, callers get this value, whatever the function then returns.
func (s *Store) Record(ctx context.Context, tx Tx, key string, value []byte) error {
	lease, err := guard.PinOnce(ctx, key, value)
	return s.guard(ctx, tx, key, lease, value, err)
}

// guard ties tx to a lease, unless pinning that has failed.
func (s *Store) guard(ctx context.Context, tx Tx, key string, lease guard.Lease, value []byte, pinErr error) error {
	if err := cmp.Or(s.invalid, guard.CheckTx(tx), pinErr); err != nil {
		return err
	}
	held, err := s.dialect.guard(ctx, tx, &guardRequest{
		hash: hashOf(key), token: lease.Token, fence: lease.Fence, timeout: s.guardTimeout,
		remember: toMicros(lease.Remember), value: value, fingerprint: lease.Fingerprint,
	})
	switch {
	case err != nil:
		// A loss ends ctx, and so may be what cut the statement short.
		if _, lost := guard.Pin(ctx, key); lost != nil {
			return fmt.Errorf("%w: %w", lost, err)
		}
		return s.classify(err)
	case !held:
		return rpc.Lost(key, "is not held in this transaction's database, or its snapshot is from before the grant")
	}
	return nil
}
