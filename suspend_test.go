package locker_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

// laptop is a machine that can be suspended. As on Linux, the monotonic clock
// and the timers, which here are the fake time, see nothing of that.
type laptop struct {
	epoch              time.Time
	stepped, suspended atomic.Int64
	asked              atomic.Int64 // how often Suspended was called
}

// moveToLaptop replaces the client under test with one that runs on a laptop.
func (w *world) moveToLaptop() *laptop {
	m := &laptop{epoch: time.Now()}
	w.locks = w.client(w.link, locker.OnMachine(m))
	return m
}

func (m *laptop) Read() (monotonic, wall time.Duration) {
	monotonic = time.Since(m.epoch)
	return monotonic, monotonic + time.Duration(m.stepped.Load()+m.suspended.Load())
}

func (m *laptop) Suspended() time.Duration {
	m.asked.Add(1)
	return time.Duration(m.suspended.Load())
}

func (m *laptop) suspend(d time.Duration) { m.suspended.Add(int64(d)) }

var leaseKinds = map[string][]locker.LockOption{
	"renewed":    nil,
	"a long TTL": options(locker.WithTTL(time.Hour)),
	"fixed":      options(locker.WithTTL(time.Hour), locker.WithoutRenewal()),
}

func TestToldFirstByFenceAfterASuspend(t *testing.T) {
	simulateEach(t, leaseKinds, func(t *testing.T, w *world, opts []locker.LockOption) {
		m := w.moveToLaptop()
		lock := w.hold("k", opts...)
		m.suspend(time.Hour)
		assertMatches(t, errOf(locker.Fence(lock.Context(), "k")), locker.ErrLost)
	})
}

func TestToldFirstByTheContextAfterASuspend(t *testing.T) {
	simulateEach(t, leaseKinds, func(t *testing.T, w *world, opts []locker.LockOption) {
		m := w.moveToLaptop()
		lock := w.hold("k", opts...)
		pass(time.Second)
		m.suspend(time.Hour)
		assert.LessOrEqual(t, lifetime(lock), promptly)
		assertMatches(t, cause(lock), locker.ErrLost)
	})
}

func TestSuspendWithinTheLeaseBringsTheRenewalForward(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		m := w.moveToLaptop()
		lock := w.hold("k")
		m.suspend(defaultTTL * 8 / 10)
		pass(promptly)
		assert.Len(t, w.link.sent(opExtend), 1)
		pass(time.Minute)
		w.unlock(lock)
	})
}

func TestSuspendBeforeACallCostsItNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.moveToLaptop().suspend(time.Hour)
		lock := w.hold("k")
		assert.Len(t, w.link.sent(), 1)
		pass(time.Minute)
		w.unlock(lock)
	})
}

func TestToldFirstGrantFromBeforeASuspendIsNotHandedOver(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		m := w.moveToLaptop()
		w.link.next(opAcquire, func(_ context.Context, run func() error) error {
			err := run()
			m.suspend(time.Hour)
			w.store.Lose("k")
			w.occupy("k")
			return err
		})
		assertMatches(t, errOf(w.locks.TryLock(w.ctx, "k")), locker.ErrBusy)
	})
}

func TestToldFirstWakeUpFromBeforeASuspendGrantsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		m := w.moveToLaptop()
		holder := w.occupy("k")
		waiter := queue(w.ctx, w.locks, "k")
		w.link.delayWakes(time.Millisecond)
		w.unlock(holder)
		m.suspend(time.Hour)
		w.store.Lose("k")
		w.occupy("k")
		pass(time.Second)
		assert.False(t, waiter.returned())
	})
}

func TestWallClockStepHasNoEffectOnALease(t *testing.T) {
	simulateEach(t, map[string]time.Duration{"forward": time.Hour, "back": -time.Hour}, func(t *testing.T, w *world, step time.Duration) {
		m := w.moveToLaptop()
		lock := w.hold("k", locker.WithoutRenewal())
		m.stepped.Add(int64(step))
		require.NoError(t, errOf(locker.Fence(lock.Context(), "k")))
		assert.Equal(t, defaultTTL*9/10, lifetime(lock))
		assert.EqualValues(t, 1, m.asked.Load(), "the system calls are made once for each jump")
	})
}
