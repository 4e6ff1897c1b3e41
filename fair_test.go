package locker_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

func TestFairWaitersAreServedInOrderOfArrival(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		// Neither an eager policy nor a sleepy one changes a waiter's turn.
		clients := []*locker.Client{
			w.client(w.store, locker.WithRetry(locker.ConstantBackoff(time.Hour))),
			w.client(w.store, locker.WithRetry(locker.Spin(100, locker.ConstantBackoff(50*time.Millisecond)))),
			w.locks,
		}
		holder := w.occupy("k")
		var waiters []*pending[*locker.Lock]
		for i := range 30 {
			ttl := time.Duration(1+i%5) * time.Second
			waiters = append(waiters, queue(w.ctx, clients[i%len(clients)], "k", locker.WithTTL(ttl)))
		}
		pass(time.Minute)
		assert.Equal(t, len(waiters), w.info("k").Waiters)

		for i, next := range waiters {
			require.False(t, next.returned(), "waiter %d", i)
			w.unlock(holder)
			require.True(t, next.returned(), "waiter %d was not served at once", i)
			holder = w.must(next.wait())
			pass(700 * time.Millisecond)
		}
	})
}

func TestFairNewcomersDoNotOvertake(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		waiter := queue(w.ctx, w.locks, "k")
		w.link.delayWakes(time.Hour)
		w.unlock(holder)

		assertMatches(t, errOf(w.rival.TryLock(w.ctx, "k")), locker.ErrBusy)
		newcomer := queue(w.ctx, w.rival, "k")
		w.must(waiter.wait())
		assert.False(t, newcomer.returned())
	})
}

func TestFairTimerBacksALostWakeUp(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.delayWakes(time.Hour)
		holder := w.occupy("k")
		waiter := queue(w.ctx, w.locks, "k")
		w.unlock(holder)
		assert.LessOrEqual(t, timed(func() { w.must(waiter.wait()) }), time.Second)
	}, locker.WithRetry(locker.ConstantBackoff(time.Hour)))
}

func TestFairWakeUpMayOvertakeTheReply(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.listen()
		holder := w.occupy("k")
		w.link.next(opAcquire, delayReply(50*time.Millisecond))
		waiter := queue(w.ctx, w.locks, "k")
		w.unlock(holder)
		assert.Equal(t, 50*time.Millisecond, timed(func() { w.must(waiter.wait()) }))
	}, locker.WithRetry(locker.ConstantBackoff(time.Hour)))
}

func TestFairHandOffCostsTheWaiterNoRequest(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		waiter := queue(w.ctx, w.locks, "k")
		sent := w.link.sent()
		w.unlock(holder)
		lock := w.must(waiter.wait())
		assert.Equal(t, sent, w.link.sent())
		assert.Equal(t, lock.Fence(), w.info("k").Holders[0].Fence)
	})
}

func TestFairWaiterAsksAgainRatherThanUseAClaimThatIsMostlySpent(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.listen()
		holder := w.occupy("k")
		w.link.next(opAcquire, delayReply(1900*time.Millisecond))
		w.link.always(swallow, opExtend)
		waiter := queue(w.ctx, w.locks, "k", locker.WithTTL(time.Minute))
		w.unlock(holder)
		assert.Greater(t, lifetime(w.must(waiter.wait())), 50*time.Second)
	}, locker.WithRetry(locker.ConstantBackoff(time.Hour)))
}

func TestFairWaiterFollowsADeadHolderAsItsLeaseLapses(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		const ttl = 4500 * time.Millisecond
		w.occupy("k", locker.WithTTL(ttl), locker.WithoutRenewal())
		took := timed(func() { w.must(w.locks.Lock(w.ctx, "k")) })
		assert.InDelta(t, ttl, took, float64(10*time.Millisecond))
	}, locker.WithRetry(locker.ConstantBackoff(time.Hour)))
}

func TestFairDeadWaitersDelayTheLivingByAtMostFiveSeconds(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		for range 100 {
			queue(w.ctx, w.locks, "k", locker.WithTTL(time.Hour))
			pass(37 * time.Millisecond)
		}
		living := queue(w.ctx, w.rival, "k")
		w.link.always(swallow)
		w.link.delayWakes(time.Hour)
		w.unlock(holder)
		assert.LessOrEqual(t, timed(func() { w.must(living.wait()) }), 5*time.Second)
	})
}

func TestFairWaiterThatGivesUpPassesOnWhatItWasHanded(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		ctx, giveUp := context.WithCancel(w.ctx)
		first, second := queue(ctx, w.locks, "k"), queue(w.ctx, w.rival, "k")
		w.link.delayWakes(time.Hour)
		w.unlock(holder)
		giveUp()

		assertMatches(t, errOf(first.wait()), locker.ErrBusy, context.Canceled)
		require.True(t, second.returned())
		w.must(second.wait())
	})
}

func TestFairPlaceSurvivesABriefOutage(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		first, second := queue(w.ctx, w.locks, "k"), queue(w.ctx, w.rival, "k")
		w.link.always(failWith(errCut))
		pass(2500 * time.Millisecond)
		w.link.mend()
		pass(time.Minute)

		w.unlock(holder)
		assert.True(t, first.returned())
		assert.False(t, second.returned())
		assert.Len(t, slices.Compact(w.link.sent(opAcquire)), 1, "a call keeps its token")
	}, locker.WithRetry(locker.ConstantBackoff(time.Hour)))
}

func TestFairWaitingIsQuiet(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.unlock(w.must(w.locks.Lock(w.ctx, "free")))
		pass(0)
		assert.Zero(t, w.link.listeners.Load(), "nothing has had to wait")

		const waiters, seconds = 20, 60
		for i := range waiters {
			w.occupy(strconv.Itoa(i))
			queue(w.ctx, w.locks, strconv.Itoa(i))
		}
		pass(seconds * time.Second)
		assert.EqualValues(t, 1, w.link.listeners.Load())
		assert.Less(t, len(w.link.sent()), 2*waiters*seconds)
	})
}

// forgetful gives a waiter a place once, and then answers Busy with none.
type forgetful struct{ backend.Backend }

func (f forgetful) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	res, err := f.Backend.Acquire(ctx, req)
	if req.Place.Attempt > 1 {
		res.Recheck = 0
	}
	return res, err
}

func TestFairWaiterWithoutAPlaceFallsBackOnItsPolicy(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.occupy("k")
		w.link.always(delayReply(time.Millisecond), opAcquire)
		locks := w.client(forgetful{w.link}, locker.WithRetry(locker.ConstantBackoff(time.Second)))
		assertMatches(t, errOf(locks.Lock(w.within(10*time.Second), "k")), locker.ErrBusy, context.DeadlineExceeded)
		assert.Less(t, len(w.link.sent()), 50)
	})
}

func TestFairReadersThatHearNoWakeUpsAreNotOvertakenByAWriter(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.delayWakes(time.Hour)
		holder := w.occupy("k")
		var readers []*pending[*locker.Lock]
		for range 100 {
			readers = append(readers, queue(w.ctx, w.locks, "k", locker.Shared()))
		}
		writer := queue(w.ctx, w.rival, "k")
		pass(time.Minute)
		w.unlock(holder)
		pass(time.Second)
		assert.NotContains(t, served(readers...), false)
		assert.False(t, writer.returned())
	})
}

func TestFairOrderIsKeptWhenAClientsFirstWaitersGiveUpAtTheRelease(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		ctx, giveUp := context.WithCancel(w.ctx)
		for range 100 {
			start(func() (bool, error) { return true, w.locks.Do(ctx, "k", nothing) })
		}
		others := w.crowd(20, []*locker.Client{w.locks})
		latecomer := queue(w.ctx, w.rival, "k")
		pass(time.Minute)
		w.link.always(delayReply(time.Millisecond))
		giveUp()
		w.unlock(holder)
		assert.True(t, slices.IsSorted(others()), "they are served before the latecomer, who keeps the key")
		w.must(latecomer.wait())
	})
}

func TestFairOrderOutlastsAPauseOfTheStoreThatEndsWithARelease(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k", locker.WithTTL(time.Minute))
		slow := newLink(w.store)
		first, second := queue(w.ctx, w.client(slow), "k"), queue(w.ctx, w.locks, "k")
		slow.always(failWith(errNoRoute))
		w.link.always(failWith(errNoRoute))
		pass(4500 * time.Millisecond)
		w.unlock(holder)
		w.link.mend()
		pass(time.Second)
		slow.mend()
		pass(time.Second)
		assert.Equal(t, []bool{true, false}, served(first, second))
	})
}

func TestFairWaitersThatGaveUpInAnOutageDelayNobody(t *testing.T) {
	simulateEach(t, map[string]bool{"with heartbeats": true, "without": false}, func(t *testing.T, w *world, heartbeats bool) {
		if !heartbeats {
			w.locks = w.client(withoutHeartbeats{w.link})
		}
		holder := w.occupy("k")
		for i := range 12 {
			queue(w.within(time.Second), w.locks, "k", options(locker.Shared(), locker.Exclusive())[i%2])
		}
		w.link.always(failWith(errNoRoute))
		pass(time.Minute)
		require.Equal(t, 12, w.info("k").Waiters)
		w.link.mend()

		next := queue(w.ctx, w.locks, "k")
		w.unlock(holder)
		assert.LessOrEqual(t, timed(func() { w.must(next.wait()) }), time.Second)
	})
}

func TestFairTryLockTakesAKeyWhoseWaitersDiedLongAgo(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		queue(w.ctx, w.locks, "k")
		w.link.always(failWith(errNoRoute))
		pass(time.Minute)
		w.unlock(holder)
		assert.Zero(t, timed(func() { w.occupy("k") }))
	})
}

func TestFairWaitThatEndsInAnOutageSaysSo(t *testing.T) {
	simulateEach(t, map[string]fault{"errors": failWith(errCut), "silence": swallow}, func(t *testing.T, w *world, f fault) {
		w.occupy("k")
		during, after := queue(w.within(5*time.Second), w.locks, "k"), queue(w.within(10*time.Second), w.locks, "k")
		w.link.always(f)
		assertMatches(t, errOf(during.wait()), locker.ErrUnavailable, context.DeadlineExceeded)
		w.link.mend()
		assertMatches(t, errOf(after.wait()), locker.ErrBusy, context.DeadlineExceeded)
	})
}
