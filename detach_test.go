package locker_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

// detach returns a ticket that is good for a minute.
func (w *world) detach(lock *locker.Lock) string {
	w.t.Helper()
	ticket, err := lock.Detach(w.ctx, time.Minute)
	require.NoError(w.t, err)
	return ticket
}

func TestDetachAndResumeKeepTheKeyTaken(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		first := w.hold("k")
		waiter := queue(w.ctx, w.rival, "k")
		ticket := w.detach(first)
		assertMatches(t, cause(first), context.Canceled)
		sent := w.link.sent()
		w.unlock(first)
		assert.Zero(t, w.close())
		pass(59 * time.Second)
		assert.Equal(t, sent, w.link.sent(), "the first holder has let go")

		second := w.must(w.rival.Resume(w.ctx, ticket))
		assert.Equal(t, defaultTTL, w.info("k").TTL)
		pass(time.Minute)
		assert.False(t, waiter.returned())
		w.unlock(second)
		assert.True(t, waiter.returned())
	})
}

func TestResumeKeepsFenceModeAndMetadata(t *testing.T) {
	simulateEach(t, map[string]locker.LockOption{
		"exclusive": locker.Exclusive(), "shared": locker.Shared(), "permits": locker.WithPermits(3),
	}, func(t *testing.T, w *world, mode locker.LockOption) {
		first := w.occupy("k", mode, locker.WithMetadata("web"))
		before := w.info("k")
		second := w.must(w.locks.Resume(w.ctx, w.detach(first)))
		assert.Equal(t, first.Fence(), second.Fence())
		assert.Equal(t, before, w.info("k"))
		w.unlock(w.reenter(second, "k", mode))

		ticket := w.detach(second)
		assertInvalid(t, errOf(w.locks.Resume(w.ctx, ticket, locker.WithPermits(9))), "contradicts the ticket")
		w.must(w.locks.Resume(w.ctx, ticket, locker.WithMetadata("worker"), locker.WithTTL(time.Second)))
		assert.Equal(t, []locker.Holder{{Fence: first.Fence(), Metadata: "worker", TTL: time.Second}}, w.info("k").Holders)
	}, locker.WithDefaults(locker.WithPermits(7)))
}

func TestResumeWorksOnce(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		ticket := w.detach(w.occupy("k"))
		var winners atomic.Int64
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() {
				if _, err := w.locks.Resume(w.ctx, ticket); err != nil {
					assertMatches(t, err, locker.ErrLost)
				} else {
					winners.Add(1)
				}
			})
		}
		wg.Wait()
		assert.EqualValues(t, 1, winners.Load())
		pass(time.Minute)
		w.assertTaken("k")
	})
}

func TestResumeOfALapsedTicketIsLost(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		ticket := w.detach(w.hold("k"))
		pass(time.Minute)
		assertMatches(t, errOf(w.locks.Resume(w.ctx, ticket)), locker.ErrLost)
		w.assertFree("k")
	})
}

func TestResumeKeepsTheRestOfAMinimumHold(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		first := w.occupy("k", locker.WithMinHold(time.Hour))
		pass(10 * time.Minute)
		second := w.must(w.locks.Resume(w.ctx, w.detach(first)))
		assert.Equal(t, 50*time.Minute, w.info("k").TTL)
		w.unlock(second)
		assert.Equal(t, 50*time.Minute, w.info("k").TTL)
	})
}

func TestResumeWithAnUnknownOutcome(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		ticket := w.detach(w.occupy("k"))
		w.link.next(opTransfer, swallow, swallowReply)
		require.Error(t, errOf(w.locks.Resume(w.within(time.Second), ticket)))
		w.assertTaken("k") // the ticket was not spent
		require.Error(t, errOf(w.locks.Resume(w.within(time.Second), ticket)))
		w.assertFree("k")
	})
}

func TestDetachThatFailsLeavesTheLockAsItWas(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		w.link.always(failWith(errCut))
		assertMatches(t, errOf(lock.Detach(w.ctx, time.Minute)), locker.ErrUnavailable)
		w.link.mend()
		pass(time.Minute)
		w.unlock(lock)
		w.assertFree("k")
	})
}

func TestDetachRefusesWhatATicketCannotCarry(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		detach := func(lock *locker.Lock) error { return errOf(lock.Detach(w.ctx, time.Minute)) }
		assertInvalid(t, detach(w.must(w.locks.LockAll(w.ctx, []string{"a", "b"}))), "several keys")

		outer := w.hold("k")
		inner := w.reenter(outer, "k")
		assertInvalid(t, detach(outer), "nested")
		assertInvalid(t, detach(inner), "nested")
		w.unlock(inner)
		assertMatches(t, detach(inner), locker.ErrLost)
		require.NoError(t, detach(outer))
		assertMatches(t, detach(outer), locker.ErrLost)

		evicted := w.hold("evicted")
		w.store.Lose("evicted")
		assertMatches(t, detach(evicted), locker.ErrLost)
	})
}

func TestDetachRacesWithUnlock(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		for range 500 {
			lock := w.hold("k")
			var wg sync.WaitGroup
			wg.Go(func() { assert.NoError(t, lock.Unlock()) })
			wg.Go(func() {
				ticket, err := lock.Detach(w.ctx, time.Minute)
				if err != nil {
					assertMatches(t, err, locker.ErrLost)
				} else if resumed, err := w.rival.Resume(w.ctx, ticket); assert.NoError(t, err) {
					assert.NoError(t, resumed.Unlock())
				}
			})
			wg.Wait()
			w.assertFree("k")
		}
	})
}
