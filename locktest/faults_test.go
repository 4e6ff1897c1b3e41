package locktest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/locktest"
)

func TestCutOffFailsOneClientUntilReconnect(t *testing.T) {
	inBothTimes(t, func(t *testing.T, store *locktest.Store) {
		a, b := store.Client(), store.Client()
		lock := hold(t.Context(), t, a, "held")
		store.CutOff(a)
		_, err := a.TryLock(t.Context(), "k")
		require.ErrorIs(t, err, locker.ErrUnavailable)
		require.NoError(t, must(b.TryLock(t.Context(), "k")).Unlock())

		store.Reconnect(a)
		require.NoError(t, must(a.TryLock(t.Context(), "k")).Unlock())
		require.NoError(t, lock.Unlock())
	})
}

func TestCutOffHolderIsToldBeforeTheNextGrant(t *testing.T) {
	inFakeTime(t, func(t *testing.T, store *locktest.Store) {
		a := store.Client()
		lock, began := hold(t.Context(), t, a, "k"), time.Now()
		store.CutOff(a)
		hold(t.Context(), t, store.Client(), "k")
		requireCause(t, lock, locker.ErrLost)
		assert.InDelta(t, 10, time.Since(began).Seconds(), 0.1)
	})
}

func TestCutOffWaiterHearsNoWakeUpUntilReconnect(t *testing.T) {
	inFakeTime(t, func(t *testing.T, store *locktest.Store) {
		lock, b := hold(t.Context(), t, store.Client(), "k"), store.Client()
		next := queue(t, b, "k")
		store.CutOff(b)
		require.NoError(t, lock.Unlock())
		time.Sleep(500 * time.Millisecond)
		require.Empty(t, next)

		store.Reconnect(b)
		synctest.Wait()
		require.Len(t, next, 1)
		require.NoError(t, (<-next).err)
	})
}

func TestCutOffHolderHearsOfNoBreak(t *testing.T) {
	inFakeTime(t, func(t *testing.T, store *locktest.Store) {
		a, b := store.Client(locker.WithDefaults(locker.WithTTL(time.Hour))), store.Client()
		missed, heard := hold(t.Context(), t, a, "missed"), hold(t.Context(), t, a, "heard")
		time.Sleep(2 * time.Second)
		store.CutOff(a)
		require.NoError(t, b.Break(t.Context(), "missed"))
		store.Reconnect(a)
		synctest.Wait()
		require.NoError(t, b.Break(t.Context(), "heard"))
		time.Sleep(time.Second)
		require.NoError(t, missed.Context().Err())
		requireCause(t, heard, locker.ErrLost)
	})
}

func TestCutOffHolderHearsOfNoWaiterUntilReconnect(t *testing.T) {
	inFakeTime(t, func(t *testing.T, store *locktest.Store) {
		a := store.Client()
		wanted := hold(t.Context(), t, a, "k").Wanted()
		synctest.Wait()
		store.CutOff(a)
		queue(t, store.Client(), "k")
		select {
		case <-wanted:
			t.Fatal("the holder heard of the waiter")
		case <-time.After(2200 * time.Millisecond):
		}

		store.Reconnect(a)
		began := time.Now()
		<-wanted
		assert.LessOrEqual(t, time.Since(began), 100*time.Millisecond)
	})
}

func TestCrashEndsTheClientAndReleasesNothing(t *testing.T) {
	inBothTimes(t, func(t *testing.T, store *locktest.Store) {
		a, b := store.Client(), store.Client()
		lock := must(a.LockAll(t.Context(), []string{"k", "l"}))
		hold(t.Context(), t, b, "busy")
		waiter := queue(t, a, "busy")

		store.Crash(a)
		requireCause(t, lock, locker.ErrClosed)
		require.ErrorIs(t, (<-waiter).err, locker.ErrClosed)
		require.ErrorIs(t, lock.Unlock(), locker.ErrClosed)
		require.ErrorIs(t, store.Guard(lock.Context(), "k"), locker.ErrLost)
		_, err := a.Lock(t.Context(), "free")
		require.ErrorIs(t, err, locker.ErrClosed)

		_, err = b.TryLock(t.Context(), "k")
		require.ErrorIs(t, err, locker.ErrBusy)
		store.Lose("k") // spares a test in real time the TTL
		hold(t.Context(), t, b, "k", locker.WithWait(0))
	})
}

func TestCrashLetsLeasesLapseAndPlacesGo(t *testing.T) {
	inFakeTime(t, func(t *testing.T, store *locktest.Store) {
		a, b := store.Client(), store.Client()
		busy := hold(t.Context(), t, b, "busy")
		queue(t, a, "busy")
		next := queue(t, store.Client(), "busy")
		must(a.Lock(t.Context(), "k"))

		began := time.Now()
		store.Crash(a)
		assert.Zero(t, time.Since(began))
		assert.Equal(t, 2, must(b.Inspect(t.Context(), "busy")).Waiters)
		require.NoError(t, busy.Unlock())
		require.NoError(t, (<-next).err)
		assert.LessOrEqual(t, time.Since(began), 5*time.Second)

		hold(t.Context(), t, b, "k")
		assert.InDelta(t, 10, time.Since(began).Seconds(), 0.1)
	})
}

func TestCrashInsideOnceLeavesNoRecord(t *testing.T) {
	inFakeTime(t, func(t *testing.T, store *locktest.Store) {
		a := store.Client()
		_, err := a.Once(t.Context(), "k", time.Hour, func(ctx context.Context) error {
			store.Crash(a)
			return ctx.Err()
		})
		require.ErrorIs(t, err, locker.ErrClosed)
		assert.True(t, must(store.Client().Once(t.Context(), "k", time.Hour, func(context.Context) error { return nil })))
	})
}

func TestCrashWhileACallIsReturningItsLock(t *testing.T) {
	inBothTimes(t, func(t *testing.T, store *locktest.Store) {
		var a *locker.Client
		a = store.Client(locker.WithOperationTimeout(20*time.Millisecond), locker.WithHook(func(_ context.Context, e locker.Event) {
			if e.Kind == locker.EventGrant {
				store.Crash(a)
			}
		}))
		_, err := a.Lock(t.Context(), "k")
		require.ErrorIs(t, err, locker.ErrClosed)
	})
}

func TestMisuseFailsTheTest(t *testing.T) {
	for want, misuse := range map[string]func(context.Context, *locktest.Store, *locker.Client){
		`Lose("typo"): nobody holds the key; check its name, and wait until it is locked. Held keys: ["k"]`: func(ctx context.Context, s *locktest.Store, c *locker.Client) {
			defer must(c.Lock(ctx, "k")).Unlock()
			s.Lose("typo")
		},
		`Lose("lingering"): nobody holds`: func(ctx context.Context, s *locktest.Store, c *locker.Client) {
			must(c.Lock(ctx, "lingering", locker.WithMinHold(time.Hour))).Unlock()
			s.Lose("lingering")
		},
		`Lose("twice"): nobody holds`: func(ctx context.Context, s *locktest.Store, c *locker.Client) {
			defer must(c.Lock(ctx, "twice")).Unlock()
			s.Lose("twice")
			s.Lose("twice")
		},
		`LoseSilently(""): nobody holds`:      func(_ context.Context, s *locktest.Store, _ *locker.Client) { s.LoseSilently("") },
		"CutOff: the client is not from this": func(_ context.Context, s *locktest.Store, _ *locker.Client) { s.CutOff(locker.New(nil)) },
		"Crash: the client is not from this":  func(_ context.Context, s *locktest.Store, _ *locker.Client) { s.Crash(nil) },
		"Reconnect: the client is connected":  func(_ context.Context, s *locktest.Store, c *locker.Client) { s.Reconnect(c) },
		"CutOff: the client is cut off":       func(_ context.Context, s *locktest.Store, c *locker.Client) { s.CutOff(c); s.CutOff(c) },
		"Reconnect: the client has crashed":   func(_ context.Context, s *locktest.Store, c *locker.Client) { s.Crash(c); s.Reconnect(c) },
		"Crash: the client has crashed":       func(_ context.Context, s *locktest.Store, c *locker.Client) { s.Crash(c); s.Crash(c) },
	} {
		synctest.Test(t, func(t *testing.T) {
			failures := failuresOf(t, func(ctx context.Context, s *locktest.Store) { misuse(ctx, s, s.Client()) })
			require.Len(t, failures, 1, want)
			assert.Contains(t, failures[0], "locktest: "+want)
		})
	}
}

func TestClientAfterTheTestHasEnded(t *testing.T) {
	f := &fakeTest{TB: t}
	store := locktest.New(f)
	before := store.Client()
	f.cleanUps[0]()
	for _, locks := range []*locker.Client{before, store.Client()} {
		_, err := locks.Lock(t.Context(), "k")
		require.ErrorIs(t, err, locker.ErrClosed)
	}
	assert.Equal(t, []string{"locktest: Client: the store's test has ended; call New in each test"}, f.failures)
}

func TestCrashBeforeTheRecordOfOnceIsNoFaultOfItsFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := locktest.New(t)
		locks := store.Client()
		_, err := locks.Once(t.Context(), "k", time.Hour, func(context.Context) error {
			store.Crash(locks)
			return nil
		})
		require.ErrorIs(t, err, locker.ErrClosed)
		require.NotErrorIs(t, err, locker.ErrInvalid)

		ran, err := store.Client().Once(t.Context(), "k", time.Hour, func(context.Context) error { return nil })
		require.NoError(t, err)
		assert.True(t, ran)
	})
}
