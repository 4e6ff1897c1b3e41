package promises

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/faultproxy"
)

// onEachBorrower is onEachAdapter for the adapters on which a lone caller borrows a
// connection and sends on its own goroutine. The tests read the stacks of the whole process,
// and so run alone.
func onEachBorrower(t *testing.T, test func(*testing.T, *scene)) {
	for _, adapter := range []adapters.Adapter{adapters.Rueidis, adapters.Redigo, adapters.ValkeyGo} {
		t.Run(adapter.Name, func(t *testing.T) { play(t, adapter, test) })
	}
}

// stallDirect makes one request after another, until it catches a release of key that is
// sent on the caller's own goroutine. When it returns, the server has run that release, and
// the proxy holds the reply.
func (s *scene) stallDirect(ctx context.Context, store *redisstore.Store) (*faultproxy.Rule, <-chan error) {
	s.t.Helper()
	var reply *faultproxy.Rule
	var released <-chan error
	stacks := make([]byte, 1<<22)
	until(s.t, "a caller sends by itself", func() bool {
		res, err := store.Acquire(ctx, backend.AcquireRequest{Key: key, Token: "T", TTL: longTTL})
		require.NoError(s.t, err)
		require.Equal(s.t, backend.Granted, res.Outcome)
		reply = s.proxy.HoldReply(onKey)
		released = inBackground(func() error {
			for range 50 {
				if err := store.Extend(ctx, backend.ExtendRequest{Key: "other", Token: "T", TTL: longTTL}); !errors.Is(err, backend.ErrLost) {
					return err
				}
			}
			return store.Release(ctx, backend.ReleaseRequest{Key: key, Token: "T"})
		})
		reply.Wait(s.t)
		if strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), ".sendDirect(") {
			return true
		}
		reply.Release()
		require.NoError(s.t, receive(s.t, released))
		return false
	})
	return reply, released
}

func TestPromptForACallerThatSendsByItself(t *testing.T) {
	onEachBorrower(t, func(t *testing.T, s *scene) {
		store := s.store()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		reply, released := s.stallDirect(ctx, store)
		defer reply.Release()

		cancel()
		err := receive(t, released) // while the reply is still held
		require.ErrorIs(t, err, context.Canceled)
		require.NotErrorIs(t, err, backend.ErrNotApplied, "it has run")
		assert.NoError(t, s.hold(s.clientOn(store)).Unlock(), "the client is unharmed")
	})
}

func TestSafeToResendASlowReplyReachesACallerThatSendsByItself(t *testing.T) {
	onEachBorrower(t, func(t *testing.T, s *scene) {
		store := s.store()
		reply, released := s.stallDirect(t.Context(), store)
		_, err := s.clientOn(store).Inspect(t.Context(), "other")
		require.NoError(t, err, "other callers are not held up")

		time.Sleep(500 * time.Millisecond) // longer than a connection stays borrowed
		reply.Release()
		assert.NoError(t, receive(t, released))
	})
}

func TestScriptFlushUnderACallerThatSendsByItself(t *testing.T) {
	onEachBorrower(t, func(t *testing.T, s *scene) {
		locks := s.client()
		for i := range 300 {
			if i%50 == 49 {
				s.server.Do("SCRIPT", "FLUSH")
			}
			lock, err := locks.TryLock(t.Context(), key)
			require.NoError(t, err)
			require.NoError(t, lock.Unlock())
		}
	})
}
