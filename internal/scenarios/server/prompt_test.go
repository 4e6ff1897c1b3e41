package server

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/adapters"
)

// slack is what a call may take beyond its bound on a busy machine. It is well
// under the timeouts of the Redis clients, which a call must not wait for.
const slack = 1500 * time.Millisecond

// silences leave connections open and unanswered. Each returns its remedy.
var silences = map[string]func(*scene) (end func()){
	"network": func(s *scene) func() { s.proxy.Silence(); return s.proxy.Unsilence },
	"server":  func(s *scene) func() { s.server.Freeze(); return s.server.Thaw },
	"handshake": func(s *scene) func() {
		s.proxy.Silence()
		s.proxy.Cut()
		return s.proxy.Unsilence
	},
}

func TestPromptWithASilentServer(t *testing.T) {
	onEachCase(t, silences, func(t *testing.T, s *scene, silence func(*scene) func()) {
		// With one connection, most calls are stuck waiting for the pool.
		store := s.adapter.Open(t, adapters.Config{Addr: s.proxy.Addr, PoolSize: 1})
		locks := s.clientOn(store)
		ticket, err := s.hold(locks, locker.Shared()).Detach(t.Context(), longTTL)
		require.NoError(t, err)
		lock := s.hold(locks, locker.Shared())
		calls := map[string]func(context.Context) error{
			"Lock":    func(ctx context.Context) error { return errorOf(locks.Lock(ctx, "a")) },
			"TryLock": func(ctx context.Context) error { return errorOf(locks.TryLock(ctx, "b")) },
			"LockAll": func(ctx context.Context) error { return errorOf(locks.LockAll(ctx, []string{"c", "d"})) },
			"Do":      func(ctx context.Context) error { return locks.Do(ctx, "e", noWork) },
			"Once":    func(ctx context.Context) error { return errorOf(locks.Once(ctx, "f", longTTL, noWork)) },
			"Resume":  func(ctx context.Context) error { return errorOf(locks.Resume(ctx, ticket)) },
			"Inspect": func(ctx context.Context) error { return errorOf(locks.Inspect(ctx, key)) },
			"Break":   func(ctx context.Context) error { return locks.Break(ctx, "g") },
			"Extend":  func(ctx context.Context) error { return lock.Extend(ctx, time.Hour) },
			"Detach":  func(ctx context.Context) error { return errorOf(lock.Detach(ctx, time.Hour)) },
		}
		defer silence(s)()

		const limit = 100 * time.Millisecond
		endings := map[error]func() (context.Context, context.CancelFunc){
			context.DeadlineExceeded: func() (context.Context, context.CancelFunc) {
				return context.WithTimeout(t.Context(), limit)
			},
			// rueidis may ignore the cancelling of a context that has a deadline.
			context.Canceled: func() (context.Context, context.CancelFunc) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				time.AfterFunc(limit, cancel)
				return ctx, cancel
			},
		}
		for want, newContext := range endings {
			for name, call := range calls {
				ctx, cancel := newContext()
				start := time.Now()
				err := call(ctx)
				cancel()
				require.ErrorIs(t, err, want, name)
				require.NotErrorIs(t, err, locker.ErrBusy, name)
				assert.Less(t, time.Since(start), limit+slack, name)
			}
		}
	})
}

func TestPromptUnlockAndCloseTakeAtMostTheOperationTimeout(t *testing.T) {
	const timeout = time.Second
	onEachCase(t, silences, func(t *testing.T, s *scene, silence func(*scene) func()) {
		locks := s.client(locker.WithOperationTimeout(timeout))
		lock := s.keep(outcomeOf(locks.LockAll(t.Context(), []string{"a", "b", "c", "d", "e"})))
		defer silence(s)()

		start := time.Now()
		err := lock.Unlock()
		assert.Less(t, time.Since(start), timeout+slack)
		require.ErrorIs(t, err, locker.ErrUnavailable)
		assert.Equal(t, err, lock.Unlock())

		start = time.Now()
		require.NoError(t, locks.Close())
		assert.Less(t, time.Since(start), timeout+slack)
	})
}

func errorOf[T any](_ T, err error) error { return err }
