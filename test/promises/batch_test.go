package promises

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/faultproxy"
)

// batchLatency keeps requests in flight for long enough that concurrent
// operations share scripts.
const batchLatency = 20 * time.Millisecond

// untilBatched repeats round until one script has carried all the texts.
func (s *scene) untilBatched(round func(), texts ...string) {
	s.t.Helper()
	s.proxy.SetLatency(batchLatency)
	var batched atomic.Bool
	defer s.proxy.Before(faultproxy.Script(texts...), func(faultproxy.Command) { batched.Store(true) }).Release()
	until(s.t, "operations share a script", func() bool {
		round()
		return batched.Load()
	})
}

func TestRequestsThatThePoolHasNoRoomForCanBeWithdrawn(t *testing.T) {
	t.Parallel()
	play(t, adapters.Redigo, func(t *testing.T, s *scene) {
		store := s.adapter.Open(t, adapters.Config{Addr: s.proxy.Addr, PoolSize: 1})
		renewal := backend.ExtendRequest{Key: key, Token: "T", TTL: longTTL}
		hold := s.proxy.HoldReply(faultproxy.Script())
		first := inBackground(func() error { return store.Extend(t.Context(), renewal) })
		hold.Wait(t)

		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, store.Extend(ctx, renewal), backend.ErrNotApplied)
		hold.Release()
		require.ErrorIs(t, receive(t, first), backend.ErrLost)
	})
}

func TestScriptFlushBeforeEveryOperation(t *testing.T) {
	onEachAdapter(t, func(t *testing.T, s *scene) {
		defer s.proxy.Before(faultproxy.Named("EVALSHA"), func(faultproxy.Command) {
			assert.NoError(t, s.server.Admin.ScriptFlush(context.Background()).Err())
		}).Release()
		locks := s.client()

		s.untilBatched(func() {
			require.NoError(t, together(20, func(i int) error {
				return everyOperation(t.Context(), locks, []string{"even:", "odd:"}[i%2]+strconv.Itoa(i))
			}))
		}, "even:", "odd:")
		assert.Positive(t, s.proxy.Count("EVAL"))
	})
}

// everyOperation makes each kind of request on a free key, and leaves it free.
func everyOperation(ctx context.Context, locks *locker.Client, name string) error {
	lock, err := locks.TryLock(ctx, name)
	if err != nil {
		return err
	}
	ticket, err := lock.Detach(ctx, time.Hour)
	if err != nil {
		return err
	}
	if lock, err = locks.Resume(ctx, ticket); err != nil {
		return err
	}
	if err := locks.Break(ctx, name); err != nil {
		return err
	}
	if err := lock.Unlock(); !errors.Is(err, locker.ErrLost) {
		return fmt.Errorf("a broken lock's Unlock returned: %w", err)
	}
	return errors.Join(locks.Do(ctx, name, noWork, locker.Shared()), errorOf(locks.Once(ctx, name, time.Hour, noWork)))
}

func TestGoodNeighbourOneFailureDoesNotFailItsBatch(t *testing.T) {
	// Each function makes the operations on key fail. queue is the name of the key's queue.
	dooms := map[string]func(s *scene, queue string){
		"an error in the script": func(s *scene, queue string) {
			s.server.Do("SET", queue, "not a sorted set")
		},
		"a key that is not permitted": func(s *scene, _ string) {
			s.server.Do("ACL", "SETUSER", "app", "resetkeys", "~good:*", "~__locker:*")
		},
	}
	onEachCase(t, dooms, func(t *testing.T, s *scene, doom func(*scene, string)) {
		s.server.Do("ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all")
		store := s.adapter.Open(t, adapters.Config{Addr: s.proxy.Addr, Username: "app", Password: "secret"})
		locks := s.clientOn(store)
		doom(s, s.queueName())

		s.untilBatched(func() {
			require.NoError(t, together(30, func(i int) error {
				if i%5 != 2 {
					return locks.Do(t.Context(), "good:"+strconv.Itoa(i), noWork, locker.WithWait(0))
				}
				if _, err := locks.TryLock(t.Context(), key); err == nil || errors.Is(err, locker.ErrBusy) {
					return fmt.Errorf("the doomed operation returned: %w", err)
				}
				return nil
			}))
		}, "good:", key)
		s.server.Do("FLUSHALL") // lets the doomed operations' clean-up through
	})
}

// queueName finds the name of key's queue, by making one for a moment.
func (s *scene) queueName() string {
	s.t.Helper()
	holder := s.hold(s.rival)
	pending := s.enqueue(s.t.Context(), s.rival)
	names, err := s.server.Do("KEYS", "*:waiters:"+key).StringSlice()
	require.NoError(s.t, err)
	require.Len(s.t, names, 1)
	require.NoError(s.t, holder.Unlock())
	require.NoError(s.t, s.granted(pending).Unlock())
	return names[0]
}
