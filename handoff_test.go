package locker_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/engine/guard"
)

const turn = 100 * time.Millisecond

var inTurns = locker.WithLocalHandOff(turn)

// passedOn returns a lock on "k" that came by local hand-off.
func (w *world) passedOn() *locker.Lock {
	w.t.Helper()
	first := w.must(w.locks.Lock(w.ctx, "k"))
	second := queue(w.ctx, w.locks, "k")
	w.unlock(first)
	lock := w.must(second.wait())
	require.Empty(w.t, w.link.sent(opRelease))
	return lock
}

func TestHandOffPassesTheKeyWithoutTheStore(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		j := w.observe(inTurns)
		holder := w.must(w.locks.Lock(w.ctx, "k"))
		var waiters []*pending[*locker.Lock]
		for range 50 {
			waiters = append(waiters, queue(w.ctx, w.locks, "k"))
		}
		for _, next := range waiters {
			require.False(t, next.returned())
			w.unlock(holder)
			lock := w.must(next.wait())
			assert.Greater(t, lock.Fence(), holder.Fence())
			assertMatches(t, cause(holder), context.Canceled)
			require.NoError(t, cause(lock))
			holder = lock
		}
		assert.Len(t, w.link.sent(), 1)
		w.unlock(holder)
		assert.Greater(t, w.occupy("k").Fence(), holder.Fence())

		count := map[locker.EventKind]int{}
		for _, e := range j.all() {
			count[e.Kind]++
		}
		assert.Equal(t, []int{51, 51}, []int{count[locker.EventGrant], count[locker.EventRelease]})
	})
}

func TestHandOffClientsTakeTurnsAndFencesRise(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.always(delayReply(time.Millisecond))
		clients := []*locker.Client{w.client(w.link, inTurns), w.client(w.link, inTurns), w.client(w.link)}
		var grants [3]atomic.Int64
		var inside, last atomic.Int64
		var wg sync.WaitGroup
		ctx := w.within(50 * turn)
		for i := range 24 {
			wg.Go(func() {
				for ctx.Err() == nil {
					_ = clients[i%3].Do(ctx, "k", func(ctx context.Context) error { // it fails only at the end
						assert.EqualValues(t, 1, inside.Add(1))
						defer inside.Add(-1)
						fence, err := locker.Fence(ctx, "k")
						assert.Greater(t, fence, last.Swap(fence), "%v", err)
						grants[i%3].Add(1)
						time.Sleep(time.Millisecond)
						return nil
					})
				}
			})
		}
		wg.Wait()
		assert.InEpsilon(t, grants[0].Load(), grants[1].Load(), 0.1)
		assert.Greater(t, grants[2].Load(), int64(8*20), "each waiter without the option is served once a round")
		pass(time.Second)
		w.assertFree("k")
	})
}

func TestHandOffYieldsWhenTheTurnIsOver(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.must(w.locks.Lock(w.ctx, "k"))
		own, other := queue(w.ctx, w.locks, "k"), queue(w.ctx, w.rival, "k")
		pass(turn)
		later := queue(w.ctx, w.rival, "k")
		w.unlock(holder)
		w.unlock(w.must(other.wait()))
		assert.Equal(t, []bool{true, false}, served(own, later))
	}, inTurns)
}

func TestHandOffWaitersShareOnePlaceThatOutlastsEachOfThem(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		impatient := queue(w.within(time.Second), w.locks, "k")
		other := queue(w.ctx, w.rival, "k")
		heir := queue(w.ctx, w.locks, "k")
		assert.Equal(t, 2, w.info("k").Waiters)
		assertMatches(t, errOf(impatient.wait()), locker.ErrBusy, context.DeadlineExceeded)
		pass(time.Minute)
		w.unlock(holder)
		assert.Equal(t, []bool{true, false}, served(heir, other))
	}, inTurns)
}

func TestHandOffLeaseIsRenewedAndItsLossIsTold(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.passedOn()
		next := queue(w.ctx, w.locks, "k")
		pass(time.Minute)
		require.NoError(t, cause(lock))
		require.NoError(t, w.rival.Break(w.ctx, "k"))
		assert.Zero(t, lifetime(lock))
		assert.Greater(t, w.must(next.wait()).Fence(), lock.Fence())
		assertMatches(t, lock.Unlock(), locker.ErrLost)
		w.assertTaken("k")
	}, locker.WithLocalHandOff(time.Hour))
}

func TestHandOffPassesOnNoLeaseThatIsGone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.must(w.locks.Lock(w.ctx, "k"))
		next := queue(w.ctx, w.locks, "k")
		w.store.Lose("k")
		thief := w.occupy("k")
		w.unlock(holder)
		assert.False(t, next.returned())
		w.unlock(thief)
		assert.Greater(t, w.must(next.wait()).Fence(), thief.Fence())
	}, inTurns)
}

func TestHandOffPassesOnNoLeaseThatWasChanged(t *testing.T) {
	simulateEach(t, map[string]func(*world, *locker.Lock) error{
		"extended":   func(w *world, lock *locker.Lock) error { return lock.Extend(w.ctx, time.Hour) },
		"downgraded": func(w *world, lock *locker.Lock) error { return lock.Downgrade(w.ctx) },
		"guarded":    func(_ *world, lock *locker.Lock) error { return errOf(guard.Pin(lock.Context(), "k")) },
	}, func(t *testing.T, w *world, change func(*world, *locker.Lock) error) {
		lock := w.passedOn()
		next := queue(w.ctx, w.locks, "k")
		require.NoError(t, change(w, lock))
		w.unlock(lock)
		w.assertFences(w.must(next.wait()), "k")
		assert.Len(t, w.link.sent(opRelease), 1)
	}, inTurns)
}

func TestHandOffTicketCarriesTheHoldersFence(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.passedOn()
		next := queue(w.ctx, w.locks, "k")
		resumed := w.must(w.rival.Resume(w.ctx, w.detach(lock)))
		assert.Equal(t, lock.Fence(), resumed.Fence())
		assert.False(t, next.returned())
		w.unlock(resumed)
		assert.Greater(t, w.must(next.wait()).Fence(), resumed.Fence())
	}, inTurns)
}

func TestHandOffLeavesOtherCallsAsTheyWere(t *testing.T) {
	simulateEach(t, map[string]locker.LockOption{
		"shared": locker.Shared(), "fixed": locker.WithoutRenewal(), "minimum hold": locker.WithMinHold(time.Second),
		"another TTL": locker.WithTTL(time.Minute), "other metadata": locker.WithMetadata("other"),
	}, func(t *testing.T, w *world, opt locker.LockOption) {
		holder := w.must(w.locks.Lock(w.ctx, "k"))
		next := queue(w.ctx, w.locks, "k", opt)
		assert.Equal(t, 1, w.info("k").Waiters)
		w.unlock(holder)
		w.assertFences(w.must(next.wait()), "k")
	}, inTurns)
}

func TestHandOffWorksWithoutFences(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		w.locks = w.client(minimal{w.link}, inTurns)
		w.unlock(w.passedOn())
		w.assertFree("k")
	})
}

func TestHandOffGoesOnWhenItsFencesRunOut(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		var fences []int64 // time stands still, so the store soon has none to set aside
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				for range 500 {
					lock := w.must(w.locks.Lock(w.ctx, "k"))
					fences = append(fences, lock.Fence())
					assert.NoError(t, lock.Unlock())
				}
			})
		}
		wg.Wait()
		assert.True(t, slices.IsSorted(fences))
		assert.Len(t, slices.Compact(fences), 4000)
	}, inTurns)
}

func TestHandOffRacesWithCallersThatGiveUpAndWithClose(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		var inside atomic.Int64
		for round := range 100 {
			locks := locker.New(w.link, locker.WithLocalHandOff(5*time.Millisecond))
			var wg sync.WaitGroup
			for i := range 12 {
				wg.Go(func() {
					_ = locks.Do(w.ctx, "k", func(context.Context) error { // many fail, as they are meant to
						assert.EqualValues(t, 1, inside.Add(1))
						defer inside.Add(-1)
						time.Sleep(time.Millisecond)
						return nil
					}, locker.WithWait(time.Duration(1+i)*time.Millisecond))
				})
			}
			time.Sleep(time.Duration(1+round%15) * time.Millisecond)
			require.Less(t, timed(func() { require.NoError(t, locks.Close()) }), promptly)
			wg.Wait()
			w.assertFree("k")
		}
	})
}
