package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/guard"
	"github.com/locker/locker/internal/engine/rpc"
)

// Guard makes tx commit only under the lock on key that ctx carries. It returns
// locker.ErrLost unless that lock is held. Otherwise nobody who would conflict
// with the lock is granted the key until tx ends, even if the lock is unlocked,
// lapses or is broken meanwhile. After ErrLost tx stays usable, unless ctx ended
// while the query was running.
//
// The transaction must be able to write, and be in the store's database. Above
// read committed, call Guard first: a snapshot from before the grant is stale,
// and gets ErrLost. Rolling back to a savepoint from before Guard undoes it.
//
// The server ends tx if its client is silent for too long; see [WithGuardTimeout].
func (s *Store) Guard(ctx context.Context, tx pgx.Tx, key string) error {
	if err := guard.CheckTx(tx); err != nil {
		return err
	}
	return s.guard(ctx, pgxSession{tx}, key)
}

// GuardSQL is [Store.Guard] for database/sql.
func (s *Store) GuardSQL(ctx context.Context, tx Tx, key string) error {
	if err := guard.CheckTx(tx); err != nil {
		return err
	}
	return s.guard(ctx, sqlSession{db: tx}, key)
}

// limitUnreadSQL gives the guard's timeout, $4, to a session whose client has stopped reading
// its rows. Such a session does not count as idle. The setting always reads as milliseconds.
const limitUnreadSQL = `set_config('tcp_user_timeout', least(nullif(current_setting('tcp_user_timeout')::integer, 0), $4)::text, true)`

func (s *Store) guard(ctx context.Context, tx session, key string) error {
	if s.invalid != nil {
		return s.invalid
	}
	lease, err := guard.Pin(ctx, key)
	if err != nil {
		return err
	}
	return s.tie(ctx, tx, key, lease, "guard($1, $2, $3, $4)")
}

// tie runs call, which is the schema's guard or add_recording, in tx. It supplies the four
// arguments that those share, and more are the rest.
func (s *Store) tie(ctx context.Context, tx session, key string, lease guard.Lease, call string, more ...any) error {
	var (
		k         = keyHash(key)
		held      bool
		isolation string
	)
	args := append([]any{[]byte(k), []byte(tokenHash(k, lease.Token)), lease.Fence, s.guardTimeout.Milliseconds()}, more...)
	err := tx.scan(ctx, "SELECT "+s.quoted()+"."+call+", current_setting('transaction_isolation'), "+limitUnreadSQL,
		args, &held, &isolation, new(string))
	switch {
	case sqlState(err) == readOnlyTransaction:
		return fmt.Errorf("%w: a guard needs a transaction that can write, on the primary: %w", backend.ErrInvalid, err)
	case err != nil:
		// A loss ends ctx, and so may be what cut the query short.
		if _, lost := guard.Pin(ctx, key); lost != nil {
			return fmt.Errorf("%w: %w", lost, err)
		}
		return s.classify(err)
	case held:
		return nil
	case isolation == "repeatable read" || isolation == "serializable":
		return rpc.Lost(key, "is not held in this transaction's snapshot; at "+isolation+", the guard must be the first statement")
	default:
		return rpc.Lost(key, "is not held in this transaction's database")
	}
}
