package locktest

import (
	"cmp"
	"context"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/guard"
	"github.com/locker/locker/internal/engine/rpc"
)

// Guard stands in for the Guard of the PostgreSQL and SQL stores. It returns nil if the
// store has the lease by which ctx holds key. It returns [locker.ErrLost] if that lease is
// gone, even if its holder has not been told, and [locker.ErrInvalid] if ctx never had the
// key. It answers for a client that is cut off too.
//
// Have your code take the guard as a function, and in a test leave the transaction out:
//
//	guard := func(ctx context.Context, _ pgx.Tx, key string) error { return store.Guard(ctx, key) }
//
// The answer is for that instant only. A real guard also keeps others from the key until
// the transaction ends, and refuses a transaction that is stale, read-only or in another
// database. This one knows of no transaction, and does none of that.
func (s *Store) Guard(ctx context.Context, key string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.verdict(ctx, key)
	if err == nil && ctx.Err() != nil {
		// A loss ends ctx too, and may have come just now.
		return cmp.Or(s.verdict(ctx, key), rpc.WaitEnded(ctx, nil))
	}
	return err
}

// verdict returns nil if the store has the lease by which ctx holds key. The caller holds
// the mutex.
func (s *Store) verdict(ctx context.Context, key string) error {
	lease, err := guard.Pin(ctx, key)
	if err != nil {
		return err
	}
	// An extension by no time changes nothing, and fails only if the lease is gone.
	if s.memory.Extend(context.Background(), backend.ExtendRequest{Key: key, Token: lease.Token, Fence: lease.Fence}) != nil {
		return rpc.Lost(key, "is not held in this store")
	}
	return nil
}
