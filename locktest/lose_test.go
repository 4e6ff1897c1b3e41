package locktest_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/locktest"
)

func TestLoseTellsEveryKindOfHolderAtOnce(t *testing.T) {
	for name, opt := range map[string]locker.LockOption{
		"default": locker.Exclusive(), "long TTL": locker.WithTTL(24 * time.Hour), "no renewal": locker.WithoutRenewal(),
		"minimum hold": locker.WithMinHold(time.Hour), "shared": locker.Shared(), "permits": locker.WithPermits(3),
	} {
		t.Run(name, func(t *testing.T) {
			inBothTimes(t, func(t *testing.T, store *locktest.Store) {
				locks := store.Client()
				other, lock := hold(t.Context(), t, locks, "other"), hold(t.Context(), t, locks, "k", opt)
				store.Lose("k")
				requireCause(t, lock, locker.ErrLost)
				require.NoError(t, other.Context().Err())
				hold(t.Context(), t, store.Client(), "k", locker.WithWait(0))
				require.ErrorIs(t, lock.Unlock(), locker.ErrLost)
			})
		})
	}
}

func TestLoseTellsAllReadersEvenIfCutOff(t *testing.T) {
	inBothTimes(t, func(t *testing.T, store *locktest.Store) {
		a, b := store.Client(), store.Client()
		first, second := hold(t.Context(), t, a, "k", locker.Shared()), hold(t.Context(), t, b, "k", locker.Shared())
		store.CutOff(b)
		store.Lose("k")
		requireCause(t, first, locker.ErrLost)
		requireCause(t, second, locker.ErrLost)
	})
}

func TestLoseTellsNestedAndEnclosedLocks(t *testing.T) {
	inBothTimes(t, func(t *testing.T, store *locktest.Store) {
		locks := store.Client()
		outer := hold(t.Context(), t, locks, "k")
		nested := hold(outer.Context(), t, locks, "k")
		enclosed := hold(nested.Context(), t, store.Client(), "inner")
		store.Lose("k")
		for _, lock := range []*locker.Lock{outer, nested, enclosed} {
			requireCause(t, lock, locker.ErrLost)
		}
		require.NoError(t, enclosed.Unlock(), "its own key was not lost")
	})
}

func TestLoseTellsANestedHoldThatOutlivesItsOuter(t *testing.T) {
	inBothTimes(t, func(t *testing.T, store *locktest.Store) {
		for _, locks := range []*locker.Client{store.Client(), store.Client(locker.WithoutReentrancy(), locker.WithMiddleware(locker.Reentrant()))} {
			outer := hold(t.Context(), t, locks, "k")
			nested := hold(outer.Context(), t, locks, "k")
			require.NoError(t, outer.Unlock())
			store.Lose("k")
			requireCause(t, nested, locker.ErrLost)
		}
	})
}

func TestLoseOneKeyOfSeveralShowsHooksOnlyThatLoss(t *testing.T) {
	inBothTimes(t, func(t *testing.T, store *locktest.Store) {
		var mu sync.Mutex
		var events []string
		locks := store.Client(locker.WithDefaults(locker.WithTTL(time.Hour)), locker.WithHook(func(_ context.Context, e locker.Event) {
			mu.Lock()
			defer mu.Unlock()
			if e.Kind != locker.EventAttempt && e.Kind != locker.EventGrant {
				events = append(events, e.Kind.String()+" "+e.Key)
			}
		}))
		lock := must(locks.LockAll(t.Context(), []string{"a", "b", "c"}))
		store.Lose("b")
		requireCause(t, lock, locker.ErrLost)
		require.ErrorIs(t, lock.Unlock(), locker.ErrLost)
		assert.ElementsMatch(t, []string{"release a", "loss b", "release c"}, events)
	})
}

func TestLoseLetsTheNextWaiterInAfterTheHolderIsTold(t *testing.T) {
	inBothTimes(t, func(t *testing.T, store *locktest.Store) {
		lock := hold(t.Context(), t, store.Client(), "k")
		var overlapped atomic.Bool
		next := queue(t, store.Client(locker.WithHook(func(_ context.Context, e locker.Event) {
			if e.Kind == locker.EventGrant && lock.Context().Err() == nil {
				overlapped.Store(true)
			}
		})), "k")
		store.Lose("k")
		got := <-next
		require.NoError(t, got.err)
		assert.False(t, overlapped.Load())
		assert.Greater(t, got.lock.Fence(), lock.Fence())
		require.NoError(t, store.Guard(got.lock.Context(), "k"))
	})
}

func TestLosingTakesNoFakeTime(t *testing.T) {
	inFakeTime(t, func(t *testing.T, store *locktest.Store) {
		hold(t.Context(), t, store.Client(), "k")
		second, third := queue(t, store.Client(), "k"), queue(t, store.Client(), "k")
		began := time.Now()
		store.Lose("k")
		require.NoError(t, (<-second).err)
		store.LoseSilently("k")
		require.NoError(t, (<-third).err)
		assert.Zero(t, time.Since(began))
	})
}

func TestLoseBeforeTheCallHasReturned(t *testing.T) {
	inBothTimes(t, func(t *testing.T, store *locktest.Store) {
		locks := store.Client(locker.WithHook(func(_ context.Context, e locker.Event) {
			if e.Kind == locker.EventGrant {
				store.Lose(e.Key)
			}
		}))
		requireCause(t, hold(t.Context(), t, locks, "k"), locker.ErrLost)
	})
}

func TestLoseAfterALocalHandOff(t *testing.T) {
	inFakeTime(t, func(t *testing.T, store *locktest.Store) {
		locks := store.Client(locker.WithLocalHandOff(time.Minute))
		first := hold(t.Context(), t, locks, "k")
		results := make(chan *locker.Lock)
		for range 2 {
			go func() { results <- must(locks.Lock(t.Context(), "k")) }()
		}
		synctest.Wait()
		require.NoError(t, first.Unlock())
		second := <-results
		defer second.Unlock()
		store.Lose("k")
		requireCause(t, second, locker.ErrLost)
		third := <-results
		require.NoError(t, store.Guard(third.Context(), "k"))
		require.NoError(t, third.Unlock())
	})
}

func TestLoseKeepsOnceFromBeingRecorded(t *testing.T) {
	inBothTimes(t, func(t *testing.T, store *locktest.Store) {
		locks := store.Client()
		_, err := locks.Once(t.Context(), "k", time.Hour, func(context.Context) error {
			store.Lose("k")
			return nil
		})
		require.ErrorIs(t, err, locker.ErrLost)
		assert.True(t, must(locks.Once(t.Context(), "k", time.Hour, func(context.Context) error { return nil })))
	})
}

func TestLoseATicket(t *testing.T) {
	inBothTimes(t, func(t *testing.T, store *locktest.Store) {
		locks := store.Client()
		ticket := must(hold(t.Context(), t, locks, "k").Detach(t.Context(), time.Hour))
		store.Lose("k")
		_, err := locks.Resume(t.Context(), ticket)
		require.ErrorIs(t, err, locker.ErrLost)
	})
}

func TestLoseAmongContenders(t *testing.T) {
	inBothTimes(t, func(t *testing.T, store *locktest.Store) {
		var workers sync.WaitGroup
		defer workers.Wait()
		holding := make(chan context.Context)
		for range 4 {
			locks := store.Client()
			workers.Go(func() {
				for range 25 {
					assert.ErrorIs(t, locks.Do(t.Context(), "k", func(ctx context.Context) error {
						holding <- ctx
						<-ctx.Done()
						return nil
					}), locker.ErrLost)
				}
			})
		}
		for range 100 {
			ctx := <-holding
			store.Lose("k")
			assert.ErrorIs(t, context.Cause(ctx), locker.ErrLost)
		}
	})
}

func TestLoseSilentlyKeepsTheHolderUnawareUntilLose(t *testing.T) {
	inFakeTime(t, func(t *testing.T, store *locktest.Store) {
		lock := hold(t.Context(), t, store.Client(), "k")
		time.Sleep(2 * time.Second) // by now the client listens for breaks
		store.LoseSilently("k")
		time.Sleep(time.Minute)
		require.NoError(t, lock.Context().Err())
		assert.Equal(t, lock.Fence(), must(locker.Fence(lock.Context(), "k")))

		store.Lose("k")
		requireCause(t, lock, locker.ErrLost)
	})
}
