package promises

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/adapters"
)

// slack is what a call may take beyond its bound. It is well under the timeouts
// of the Redis clients, which a call must not wait for. A stall of the machine
// spoils only one try, while a call that does wait spoils them all.
const slack = time.Second

// within reports whether fn took no longer than its bound.
func within(bound time.Duration, fn func()) bool {
	start := time.Now()
	fn()
	return time.Since(start) < bound+slack
}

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
				until(t, name+" is prompt", func() bool {
					ctx, cancel := newContext()
					defer cancel()
					prompt := within(limit, func() { err = call(ctx) })
					require.ErrorIs(t, err, want, name)
					require.NotErrorIs(t, err, locker.ErrBusy, name)
					return prompt
				})
			}
		}
	})
}

func TestPromptUnlockAndCloseTakeAtMostTheOperationTimeout(t *testing.T) {
	const timeout = time.Second
	onEachCase(t, silences, func(t *testing.T, s *scene, silence func(*scene) func()) {
		until(t, "both are prompt", func() bool {
			locks, prefix := s.client(locker.WithOperationTimeout(timeout)), rand.Text()
			lock := s.keep(outcomeOf(locks.LockAll(t.Context(), []string{prefix + "a", prefix + "b", prefix + "c", prefix + "d", prefix + "e"})))
			defer silence(s)()

			var err error
			prompt := within(timeout, func() { err = lock.Unlock() })
			require.ErrorIs(t, err, locker.ErrUnavailable)
			assert.Equal(t, err, lock.Unlock())
			return within(timeout, func() { require.NoError(t, locks.Close()) }) && prompt
		})
	})
}

func errorOf[T any](_ T, err error) error { return err }
