package locker_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

func TestToldFirstWhateverBefallsTheRenewals(t *testing.T) {
	faults := map[string]fault{
		"they hang":             swallow,
		"their replies hang":    swallowReply,
		"they fail":             failWith(errCut),
		"they are refused":      failWith(errPassword),
		"their replies are cut": cutReply,
	}
	simulateEach(t, faults, func(t *testing.T, w *world, f fault) {
		w.link.always(f, opExtend)
		for _, ttl := range []time.Duration{10 * time.Millisecond, time.Second, defaultTTL, 5 * time.Minute} {
			key := ttl.String()
			lock := w.hold(key, locker.WithTTL(ttl))

			told := lifetime(lock)
			assertMatches(t, cause(lock), locker.ErrLost)
			assert.GreaterOrEqual(t, told, ttl*8/10, "told needlessly soon")
			assert.GreaterOrEqual(t, ttl-told, min(ttl/10, time.Second), "too little time to stop")
			w.assertTaken(key)
		}
	})
}

func TestToldFirstEvenIfARenewalIgnoresItsContext(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		stuck := make(chan struct{})
		w.link.always(func(_ context.Context, run func() error) error {
			err := run()
			<-stuck
			return err
		}, opExtend)
		lock := w.hold("k")
		assert.Less(t, lifetime(lock), defaultTTL)

		close(stuck) // the renewals succeed, too late
		pass(time.Millisecond)
		assertMatches(t, lock.Extend(w.ctx, time.Hour), locker.ErrLost)
		assertMatches(t, lock.Unlock(), locker.ErrLost)
	})
}

func TestToldFirstCountsFromWhenTheRequestWasSent(t *testing.T) {
	simulateEach(t, map[string]operation{"grant": opAcquire, "renewal": opExtend}, func(t *testing.T, w *world, op operation) {
		w.link.next(op, delayReply(1500*time.Millisecond))
		w.link.always(swallow, opExtend)
		lock := w.hold("k")
		lifetime(lock)
		assert.GreaterOrEqual(t, w.info("k").TTL, defaultTTL/10)
	})
}

func TestToldFirstBeforeARivalIsGranted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		pass(time.Minute)
		w.link.always(swallow)
		w.must(w.rival.Lock(w.ctx, "k"))
		assertMatches(t, cause(lock), locker.ErrLost)
	})
}

func TestToldFirstLateGrantIsNotHandedOver(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.next(opAcquire, delayReply(1500*time.Millisecond))
		late := start(func() (*locker.Lock, error) { return w.locks.TryLock(w.ctx, "k", locker.WithTTL(time.Second)) })
		pass(time.Second)
		rival := w.occupy("k")

		assertMatches(t, errOf(late.wait()), locker.ErrBusy)
		w.unlock(rival)
	})
}

func TestToldFirstStoreSlowerThanTheTTLGrantsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.always(delayReply(95*time.Millisecond), opAcquire)
		assertMatches(t, errOf(w.locks.TryLock(w.ctx, "k", locker.WithTTL(100*time.Millisecond))), locker.ErrUnavailable)
		w.assertFree("k")
	})
}

// A waiter may get its lock from a wake-up, as a claim that is shorter than its
// TTL and began before the wake-up came.
func TestToldFirstOfAClaimThatCannotBeRenewed(t *testing.T) {
	delays := map[string]time.Duration{"prompt wake-up": 0, "late wake-up": 400 * time.Millisecond}
	simulateEach(t, delays, func(t *testing.T, w *world, delay time.Duration) {
		holder := w.occupy("k")
		waiter := queue(w.ctx, w.locks, "k", locker.WithTTL(time.Minute))
		pass(500 * time.Millisecond)
		w.link.delayWakes(delay)
		w.link.always(swallow, opExtend)
		w.unlock(holder)

		lock := w.must(waiter.wait())
		lifetime(lock)
		assertMatches(t, cause(lock), locker.ErrLost)
		w.assertTaken("k")
	})
}

func TestToldFirstStaleWakeUpGrantsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		waiter := queue(w.ctx, w.locks, "k")
		w.link.delayWakes(6 * time.Second)
		w.link.always(failWith(errNoRoute))
		w.unlock(holder)

		w.must(w.rival.Lock(w.ctx, "k")) // once the waiter's claim has lapsed
		pass(6 * time.Second)
		w.link.mend()
		pass(6 * time.Second)
		assert.False(t, waiter.returned())
	})
}

func TestToldFirstOfARemovedKeyAtTheNextRenewal(t *testing.T) {
	simulateEach(t, map[string]func(*world){
		"evicted":    func(w *world) { w.store.Lose("k") },
		"broken":     func(w *world) { require.NoError(w.t, w.rival.Break(w.ctx, "k")) },
		"taken over": func(w *world) { w.store.Lose("k"); w.occupy("k") },
	}, func(t *testing.T, w *world, remove func(*world)) {
		lock := w.hold("k")
		remove(w)
		assert.LessOrEqual(t, lifetime(lock), defaultTTL/3)
		assertMatches(t, cause(lock), locker.ErrLost)
	})
}

func TestToldFirstInsideDo(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.always(swallow, opExtend)
		err := w.locks.Do(w.ctx, "k", func(ctx context.Context) error {
			<-ctx.Done()
			assertMatches(t, context.Cause(ctx), locker.ErrLost)
			w.assertTaken("k")
			return ctx.Err()
		})
		assertMatches(t, err, locker.ErrLost, context.Canceled)
	})
}

func TestToldFirstThoughTheContextIsAskedForLate(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k", locker.WithoutRenewal())
		pass(defaultTTL)
		assertMatches(t, cause(lock), locker.ErrLost)
	})
}

func TestToldFirstIfAHookOutlastsTheLease(t *testing.T) {
	slow := locker.WithHook(func(_ context.Context, e locker.Event) {
		if e.Kind == locker.EventGrant {
			time.Sleep(defaultTTL)
		}
	})
	simulate(t, func(t *testing.T, w *world) {
		j := w.observe(slow)
		assertMatches(t, cause(w.hold("k", locker.WithoutRenewal())), locker.ErrLost)
		assert.Equal(t, "attempt grant loss:lost", j.story())
	})
}
