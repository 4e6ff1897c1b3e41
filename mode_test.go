package locker_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

// served tells which of the waiters have their locks.
func served(waiters ...*pending[*locker.Lock]) []bool {
	list := make([]bool, len(waiters))
	for i, p := range waiters {
		list[i] = p.returned() && p.err == nil
	}
	return list
}

func TestModesExcludeEachOther(t *testing.T) {
	modes := map[string]locker.LockOption{"exclusive": locker.Exclusive(), "shared": locker.Shared(), "permits": locker.WithPermits(2)}
	simulate(t, func(t *testing.T, w *world) {
		for held, mode := range modes {
			w.occupy(held, mode)
			for wanted, mode := range modes {
				err := w.locks.Do(w.ctx, held, nothing, mode, locker.WithWait(0))
				assert.Equal(t, held == wanted && held != "exclusive", err == nil, "%s beside %s: %v", wanted, held, err)
			}
		}
	})
}

func TestSharedWaitingWriterHoldsBackLaterReaders(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		first, second := w.hold("k", locker.Shared()), w.occupy("k", locker.Shared())
		assert.Less(t, first.Fence(), second.Fence())
		writer := queue(w.ctx, w.locks, "k")
		third, fourth := queue(w.ctx, w.locks, "k", locker.Shared()), queue(w.ctx, w.rival, "k", locker.Shared())
		assertMatches(t, errOf(w.rival.TryLock(w.ctx, "k", locker.Shared())), locker.ErrBusy)
		w.unlock(w.reenter(first, "k", locker.Shared())) // re-entry is no overtaking

		w.unlock(first)
		assert.Equal(t, []bool{false, false, false}, served(writer, third, fourth))
		w.unlock(second)
		assert.Equal(t, []bool{true, false, false}, served(writer, third, fourth))
		w.unlock(w.must(writer.wait()))
		assert.Equal(t, []bool{true, true}, served(third, fourth))
	})
}

func TestSharedWriterThatGivesUpLetsReadersIn(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.occupy("k", locker.Shared())
		queue(w.ctx, w.locks, "k", locker.WithWait(1500*time.Millisecond))
		assert.Equal(t, 1500*time.Millisecond, timed(func() { w.must(w.rival.Lock(w.ctx, "k", locker.Shared())) }))
	})
}

func TestSharedDeadReaderDoesNotLiveOnThroughTheOthers(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		w.hold("k", locker.Shared())
		living := w.occupy("k", locker.Shared())
		w.link.always(swallow)
		pass(defaultTTL)
		w.unlock(living)
		w.assertFree("k")
	})
}

func TestPermitsGoToWaitersInOrder(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		var calls []*pending[*locker.Lock]
		for range 5 {
			calls = append(calls, queue(w.ctx, w.locks, "k", locker.WithPermits(3)))
		}
		pass(time.Minute)
		assert.Equal(t, []bool{true, true, true, false, false}, served(calls...))
		w.unlock(w.must(calls[1].wait()))
		assert.Equal(t, []bool{true, true, true, true, false}, served(calls...))
		assert.Len(t, w.info("k").Holders, 3)
	})
}

func TestPermitsOfADeadHolderComeBack(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.hold("k", locker.WithPermits(2))
		w.occupy("k", locker.WithPermits(2))
		w.link.always(swallow)
		took := timed(func() { w.must(w.rival.Lock(w.ctx, "k", locker.WithPermits(2))) })
		assert.InDelta(t, defaultTTL, took, float64(promptly))
	})
}

func TestPermitsMustAgreeWithTheHolders(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k", locker.WithPermits(2))
		assertInvalid(t, errOf(w.locks.Lock(w.ctx, "k", locker.WithPermits(3))), "2 permits, not 3")
		w.unlock(holder)
		w.hold("k", locker.WithPermits(3))
	})
}

func TestPermitsHeavyWaiterIsNotStarved(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		pool := locker.WithPermits(4)
		light := w.occupy("k", pool, locker.WithWeight(2))
		heavy, later := queue(w.ctx, w.locks, "k", pool, locker.WithWeight(3)), queue(w.ctx, w.rival, "k", pool)
		pass(time.Minute)
		assert.Equal(t, []bool{false, false}, served(heavy, later))
		w.unlock(light)
		assert.Equal(t, []bool{true, true}, served(heavy, later))
		assertMatches(t, errOf(w.rival.TryLock(w.ctx, "k", pool)), locker.ErrBusy)

		lock := w.must(heavy.wait())
		w.unlock(w.reenter(lock, "k", pool, locker.WithWeight(3)))
		assertInvalid(t, errOf(w.locks.Lock(lock.Context(), "k", pool, locker.WithWeight(4))), "holds 3 permits")
		assertInvalid(t, errOf(lock.Detach(w.ctx, time.Minute)), "WithWeight")
	})
}

func TestPermitsResizableKeepsTheLeastLimit(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		bigger := options(locker.WithPermits(3), locker.Resizable())
		old := w.occupy("k", locker.WithPermits(2))
		lock := w.hold("k", bigger...)
		assertMatches(t, errOf(w.locks.TryLock(w.ctx, "k", bigger...)), locker.ErrBusy)
		w.unlock(old)
		w.hold("k", bigger...)
		w.hold("k", bigger...)
		assertInvalid(t, errOf(lock.Detach(w.ctx, time.Minute)), "Resizable")
	})
}

func TestPermitsOptionsAreChecked(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := func(opts ...locker.LockOption) error { return errOf(w.locks.Lock(w.ctx, "k", opts...)) }
		assertInvalid(t, lock(locker.WithPermits(2), locker.WithWeight(3)), "the limit is the 2 permits")
		assertInvalid(t, lock(locker.WithPermits(10000), locker.WithWeight(5000)), "at most 4096")
		assertInvalid(t, lock(locker.WithPermits(2), locker.WithWeight(0)), "weight of 0")
		assertInvalid(t, lock(locker.WithWeight(2)), "need WithPermits")
		assertInvalid(t, lock(locker.Shared(), locker.Resizable()), "need WithPermits")
		assert.Empty(t, w.link.sent())
	})
}

func TestPermitsDefaultsGoWithTheirMode(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.hold("pool")
		assert.Equal(t, 2, w.info("pool").Holders[0].Weight)
		w.unlock(w.hold("k", locker.Exclusive()))
		assert.True(t, w.once(w.locks))
	}, locker.WithDefaults(locker.WithPermits(5), locker.WithWeight(2), locker.Resizable()))
}

func TestDowngradeAdmitsReadersAndNoWriter(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		reader, writer := queue(w.ctx, w.rival, "k", locker.Shared()), queue(w.ctx, w.rival, "k")
		require.NoError(t, lock.Downgrade(w.ctx))
		require.NoError(t, lock.Downgrade(w.ctx))
		assert.Equal(t, []bool{true, false}, served(reader, writer))
		assertInvalid(t, errOf(w.locks.Lock(lock.Context(), "k")), "would wait for itself")

		w.unlock(w.must(reader.wait()))
		pass(time.Minute)
		w.assertFences(lock, "k")
		w.unlock(lock)
		assert.True(t, writer.returned())
		assertMatches(t, lock.Downgrade(w.ctx), locker.ErrLost)
	})
}

func TestDowngradeWithAnUnknownOutcomeCountsAsShared(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		assertMatches(t, lock.Downgrade(w.within(0)), context.DeadlineExceeded)
		w.unlock(w.reenter(lock, "k")) // nothing was sent

		w.store.SetError(errCut)
		assertMatches(t, lock.Downgrade(w.ctx), locker.ErrUnavailable)
		w.store.SetError(nil)
		assertInvalid(t, errOf(w.locks.Lock(lock.Context(), "k")), "would wait for itself")
		require.NoError(t, lock.Downgrade(w.ctx))
		assert.Equal(t, locker.KindShared, w.info("k").Kind)
	})
}

func TestDowngradeRefusesWhatOthersCountOn(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		assertInvalid(t, w.must(w.queueAll().wait()).Downgrade(w.ctx), "several keys")
		assertInvalid(t, w.hold("pool", locker.WithPermits(2)).Downgrade(w.ctx), "permits")
		outer := w.hold("nested")
		assertInvalid(t, w.reenter(outer, "nested").Downgrade(w.ctx), "nested")
		assertInvalid(t, outer.Downgrade(w.ctx), "nested")
		assertInvalid(t, errOf(w.locks.Once(w.ctx, "k", time.Hour, func(ctx context.Context) error {
			return locker.FromContext(ctx).Downgrade(ctx)
		})), "Once")
		assertMatches(t, w.must(w.client(minimal{w.link}).Lock(w.ctx, "plain")).Downgrade(w.ctx), errors.ErrUnsupported)
	})
}
