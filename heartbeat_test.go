package locker_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

const opHeartbeat operation = "heartbeat"

// beating is a store that answers heartbeats, through a link.
type beating struct {
	*link
	changes, beats atomic.Uint64
}

// beat replaces the client under test with one whose store has heartbeats.
func (w *world) beat(opts ...locker.Option) *beating {
	b := &beating{link: w.link}
	w.locks = w.client(b, opts...)
	return b
}

func (b *beating) Features() backend.Features {
	f := b.link.Features()
	f.Heartbeat = func(ctx context.Context, report func(uint64)) error {
		b.beats.Add(1)
		return carryStatus(ctx, b.record(opHeartbeat, ""), func(_ context.Context, report func(uint64)) error {
			report(b.changes.Load())
			return nil
		}, report)
	}
	return f
}

var longTTL = locker.WithTTL(time.Hour)

func TestHeartbeatsGoOnceASecondWhileSomethingIsHeld(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		store := w.beat()
		w.occupy("taken")
		queue(w.ctx, w.locks, "taken")
		pass(time.Minute)
		assert.Zero(t, store.beats.Load(), "a waiter holds nothing")

		first, second := w.hold("a", longTTL), w.hold("b", longTTL, locker.WithoutRenewal())
		pass(time.Minute)
		assert.EqualValues(t, 60, store.beats.Load())
		assert.Empty(t, w.link.sent(opExtend), "nothing has changed")

		w.unlock(first, second)
		pass(time.Minute)
		assert.EqualValues(t, 60, store.beats.Load())
	})
}

func TestHeartbeatsAreNotSentForOccasionalShortHolds(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		store := w.beat()
		for range 10 {
			lock := w.hold("k")
			pass(10 * time.Millisecond)
			w.unlock(lock)
			pass(5 * time.Second)
		}
		assert.Zero(t, store.beats.Load())
	})
}

func TestHeartbeatsGoOnDuringShutdownAndEndWithClose(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		store := w.beat()
		w.hold("k")
		w.shutDown(w.ctx)
		pass(5 * time.Second)
		w.close()
		pass(time.Minute)
		assert.EqualValues(t, 5, store.beats.Load())
	})
}

func TestHeartbeatsKeepTheirPaceWhateverBefallsThem(t *testing.T) {
	type pace struct {
		fault fault
		beats int // in ten seconds
	}
	simulateEach(t, map[string]pace{
		"they hang": {swallow, 10}, "they are refused": {failWith(errPassword), 10}, "they fail": {failWith(errCut), 46},
	}, func(t *testing.T, w *world, p pace) {
		store := w.beat()
		w.link.always(p.fault, opHeartbeat)
		lock := w.hold("k")
		pass(10 * time.Second)
		assert.EqualValues(t, p.beats, store.beats.Load())
		w.unlock(lock)
	})
}

func TestToldWithinASecondThatTheServerHasChanged(t *testing.T) {
	simulateEach(t, leaseKinds, func(t *testing.T, w *world, opts []locker.LockOption) {
		store := w.beat()
		kept, forgotten := w.hold("kept", opts...), w.hold("forgotten", opts...)
		pass(time.Second)
		w.store.Lose("forgotten")
		store.changes.Add(1)
		assert.Equal(t, time.Second, lifetime(forgotten))
		assertMatches(t, cause(forgotten), locker.ErrLost)

		pass(2 * time.Second)
		assert.Len(t, w.link.sent(opExtend), 2, "each lease is checked once")
		w.unlock(kept)
	})
}

func TestHeartbeatsCheckDoesNotExtendAFixedLease(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		store := w.beat()
		lock := w.hold("k", locker.WithoutRenewal())
		store.changes.Add(1)
		assert.Equal(t, defaultTTL*9/10, lifetime(lock))
		assert.Len(t, w.link.sent(opExtend), 1)
		assert.Equal(t, defaultTTL/10, w.info("k").TTL)
	})
}

func TestToldThatTheServerHasChangedThoughTheCheckFails(t *testing.T) {
	type mishap struct {
		fault fault
		retry time.Duration
	}
	for name, m := range map[string]mishap{
		"it fails": {failWith(errCut), 200 * time.Millisecond}, "it hangs": {swallow, time.Second}, "it is refused": {failWith(errPassword), time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulateEach(t, leaseKinds, func(t *testing.T, w *world, opts []locker.LockOption) {
				store := w.beat()
				lock := w.hold("k", opts...)
				w.store.Lose("k")
				store.changes.Add(1)
				w.link.next(opExtend, m.fault, m.fault)
				assert.Equal(t, time.Second+2*m.retry, lifetime(lock))
				assertMatches(t, cause(lock), locker.ErrLost)
			})
		})
	}
}

func TestToldOfASecondChangeThoughAnOlderCheckSucceeds(t *testing.T) {
	simulateEach(t, leaseKinds, func(t *testing.T, w *world, opts []locker.LockOption) {
		store := w.beat(locker.WithOperationTimeout(time.Minute))
		lock := w.hold("k", opts...)
		w.link.next(opExtend, delayReply(1100*time.Millisecond))
		w.link.always(swallow, opExtend)
		store.changes.Add(1)
		pass(time.Second)

		w.store.Lose("k")
		store.changes.Add(1)
		pass(1500 * time.Millisecond)
		w.link.mend()
		assert.Equal(t, 500*time.Millisecond, lifetime(lock))
	})
}

func TestToldOfAChangeThatWasSeenWhileTheGrantWasOnItsWay(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		store := w.beat()
		w.hold("other")
		w.link.next(opAcquire, delayReply(1500*time.Millisecond))
		call := queue(w.ctx, w.locks, "k", longTTL)
		w.store.Lose("k")
		store.changes.Add(1)
		w.link.always(delayReply(time.Millisecond), opExtend)
		assert.Equal(t, time.Millisecond, lifetime(w.must(call.wait())))
	})
}

func TestToldThatTheServerHasChangedAfterALocalHandOff(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		store := w.beat(locker.WithLocalHandOff(time.Hour), locker.WithDefaults(longTTL))
		lock := w.passedOn()
		next := queue(w.ctx, w.locks, "k")
		w.store.Lose("k")
		thief := w.occupy("k")
		store.changes.Add(1)
		assert.Equal(t, time.Second, lifetime(lock))
		assertMatches(t, lock.Unlock(), locker.ErrLost)
		assert.False(t, next.returned())
		w.unlock(thief)
		assert.True(t, next.returned())
	})
}

func TestHandOffPassesOnNoLeaseWhoseCheckIsUnanswered(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		store := w.beat(locker.WithLocalHandOff(time.Hour))
		lock := w.passedOn()
		next := queue(w.ctx, w.locks, "k")
		w.store.Lose("k")
		w.occupy("k")
		w.link.always(swallow, opExtend)
		store.changes.Add(1)
		pass(time.Second)
		require.ErrorIs(t, lock.Unlock(), locker.ErrLost)
		assert.False(t, next.returned())
	})
}
