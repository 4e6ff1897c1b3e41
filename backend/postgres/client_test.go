package postgres_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

func TestGuardNeedsTheLockOfItsOwnKey(t *testing.T) {
	s := newSite(t)
	lock, err := s.client(s.store).LockAll(s.ctx, []string{"a", "b"}, locker.WithTTL(long))
	require.NoError(t, err)
	ctx, tx := lock.Context(), s.begin(pgx.Serializable)

	require.NoError(t, s.store.Guard(ctx, tx, "a"))
	require.NoError(t, s.store.Guard(ctx, tx, "b"))
	require.ErrorIs(t, s.store.Guard(ctx, tx, "c"), locker.ErrInvalid)
	require.NoError(t, lock.Unlock())
	require.ErrorIs(t, s.store.Guard(ctx, tx, "a"), locker.ErrLost)
	require.NoError(t, tx.Commit(s.ctx))
}

func TestResumeWaitsForAGuardedTransaction(t *testing.T) {
	s := newSite(t)
	locks := s.client(s.store)
	lock, err := locks.Lock(s.ctx, "k", locker.WithTTL(long))
	require.NoError(t, err)
	tx := s.begin(pgx.ReadCommitted)
	require.NoError(t, s.store.Guard(lock.Context(), tx, "k"))
	ticket, err := lock.Detach(s.ctx, long)
	require.NoError(t, err)

	resumed := make(chan error, 1)
	go func() {
		_, err := locks.Resume(s.ctx, ticket)
		resumed <- err
	}()
	require.Never(t, func() bool { return len(resumed) > 0 }, 300*time.Millisecond, tick)

	require.NoError(t, tx.Commit(s.ctx))
	require.NoError(t, receive(t, resumed))
}

// Each holder unlocks before it commits, so only the guard keeps the next one
// out, and every other one passes the lease on without a transaction.
func TestGuardWithLocalHandOff(t *testing.T) {
	s := newSite(t)
	s.exec("CREATE TABLE counter AS SELECT 0 AS n")
	locks := s.client(s.store, locker.WithLocalHandOff(time.Second))
	const goroutines, turns = 4, 5
	write := func() error {
		lock, err := locks.Lock(s.ctx, "counter", locker.WithTTL(long))
		if err != nil {
			return err
		}
		return pgx.BeginFunc(s.ctx, s.pool, func(tx pgx.Tx) error {
			if err := s.store.Guard(lock.Context(), tx, "counter"); err != nil {
				return err
			}
			return increment(s.ctx, tx, s.schema, lock.Unlock)
		})
	}
	var all sync.WaitGroup
	for range goroutines {
		all.Go(func() {
			for range turns {
				assert.NoError(t, locks.Do(s.ctx, "counter", func(context.Context) error { return nil }, locker.WithTTL(long)))
				assert.NoError(t, write())
			}
		})
	}
	all.Wait()
	assert.EqualValues(t, goroutines*turns, s.number("SELECT n FROM counter"))
}

func TestLockAnySeatsEveryCallOnFreeKeys(t *testing.T) {
	s := newSite(t)
	const clients, calls = 20, 8
	keys := make([]string, clients*calls)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	var all, seated sync.WaitGroup
	seated.Add(len(keys))
	for range clients {
		locks := s.client(s.store)
		for range calls {
			all.Go(func() {
				lock, err := locks.LockAny(ctx, keys, locker.WithTTL(long))
				seated.Done()
				if assert.NoError(t, err) {
					seated.Wait()
					assert.NoError(t, lock.Unlock())
				}
			})
		}
	}
	all.Wait()
}

func TestManyWaitersOfTwoClientsAreAllServed(t *testing.T) {
	slow(t)
	s := newSite(t)
	const waiters = 600
	clients := []*locker.Client{s.client(s.store), s.client(s.open(s.server.URL()))}
	holder := s.take(wish("k", exclusive))
	var all sync.WaitGroup
	for i := range waiters {
		all.Go(func() {
			assert.NoError(t, clients[i%2].Do(s.ctx, "k", func(context.Context) error { return nil }, locker.WithTTL(long)))
		})
	}
	s.await("all have a place", func() bool { return s.inspect("k").Waiters == waiters })

	s.release(holder)

	all.Wait()
	assert.Zero(t, s.inspect("k").Waiters)
}
