package locker_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/goroutines"
)

func TestRenewalComesEveryThirdOfTheTTL(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k", locker.WithTTL(3*time.Second))
		for renewals := 1; renewals <= 100; renewals++ {
			pass(time.Second)
			require.Len(t, w.link.sent(opExtend), renewals)
			require.Equal(t, 3*time.Second, w.info("k").TTL)
		}
		w.unlock(lock)
	})
}

func TestRenewalNeedsNoGoroutinePerLock(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		before := goroutines.Count()
		var locks []*locker.Lock
		for _, key := range numberedKeys(1000) {
			lock := w.must(w.locks.Lock(w.ctx, key))
			require.NoError(t, cause(lock))
			locks = append(locks, lock)
		}
		pass(2*defaultTTL + time.Second)
		assert.Less(t, goroutines.Count(), before+10)
		w.unlock(locks...)
	})
}

// holdMany takes far more locks than can be renewed at once.
func (w *world) holdMany() []*locker.Lock { return w.holdAll(5000) }

func TestRenewalsThatFallDueTogetherTakeTurns(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		locks := w.holdMany()
		w.link.always(delayReply(time.Millisecond), opExtend)
		pass(defaultTTL / 3)
		assert.Len(t, w.link.sent(opExtend), 1024)
		pass(10 * time.Millisecond)
		assert.Len(t, w.link.sent(opExtend), len(locks))
		w.unlock(locks...)
	})
}

func TestRenewalsThatTakeTurnsOutlastASlowStore(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		locks := w.holdMany()
		w.link.always(delayReply(operationTimeout*9/10), opExtend)
		pass(2 * defaultTTL)
		w.unlock(locks...)
	})
}

func TestRenewalsThatHangCostNoWaitingOneItsLease(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		locks := w.holdMany()
		w.link.always(func(context.Context, func() error) error {
			time.Sleep(defaultTTL)
			return nil
		}, opExtend)
		pass(defaultTTL / 3)
		w.link.mend()
		short := w.hold("short", locker.WithTTL(time.Second))
		pass(2 * defaultTTL)
		w.unlock(append(locks, short)...)
	})
}

func TestRenewalOutlastsAnOutageOfHalfTheTTL(t *testing.T) {
	simulateEach(t, map[string]fault{"loud": failWith(errCut), "silent": swallow}, func(_ *testing.T, w *world, outage fault) {
		lock := w.hold("k")
		pass(3 * time.Second) // just before a renewal, which is the worst moment
		w.link.always(outage)
		pass(defaultTTL / 2)
		w.link.mend()
		pass(time.Minute)
		w.unlock(lock)
	})
}

func TestRenewalThatHangsDoesNotHoldUpTheNext(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		lock := w.hold("k", locker.WithTTL(300*time.Millisecond)) // far less than the operation timeout
		w.link.next(opExtend, swallow)
		pass(5 * time.Second)
		w.unlock(lock)
	})
}

func TestRenewalInFlightDoesNotSpoilUnlock(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		w.link.next(opExtend, func(_ context.Context, run func() error) error {
			time.Sleep(500 * time.Millisecond)
			return run()
		})
		pass(defaultTTL / 3)
		w.unlock(lock)
		pass(time.Second)
		assertMatches(t, cause(lock), context.Canceled)
		w.assertFree("k")
	})
}

func TestWithoutRenewalTheLeaseEnds(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k", locker.WithoutRenewal())
		assert.Equal(t, defaultTTL*9/10, lifetime(lock))
		assertMatches(t, cause(lock), locker.ErrLost)
		pass(defaultTTL / 10)
		w.assertFree("k")
		assert.Len(t, w.link.sent(), 1)
	})
}

func TestExtendLengthensALeaseAndNeverShortensIt(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k", locker.WithoutRenewal())
		require.NoError(t, lock.Extend(w.ctx, time.Minute))
		require.NoError(t, lock.Extend(w.ctx, time.Second))
		assert.Equal(t, time.Minute, w.info("k").TTL)
		assert.InDelta(t, 58*time.Second, lifetime(lock), float64(time.Second))
	})
}

func TestExtendThatFailsLeavesTheLeaseAsItWas(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k", locker.WithoutRenewal())
		w.link.always(failWith(errCut))
		assertMatches(t, lock.Extend(w.ctx, time.Hour), locker.ErrUnavailable)
		assert.InDelta(t, defaultTTL*9/10, lifetime(lock), float64(promptly))
	})
}

func TestExtendOfWhatIsNotHeldIsLost(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		outer := w.hold("k")
		inner := w.reenter(outer, "k")
		w.unlock(inner)
		assertMatches(t, inner.Extend(w.ctx, time.Hour), locker.ErrLost)
		assert.Equal(t, defaultTTL, w.info("k").TTL)

		w.store.Lose("k")
		assertMatches(t, outer.Extend(w.ctx, time.Hour), locker.ErrLost)
		assertMatches(t, cause(outer), locker.ErrLost)
	})
}
