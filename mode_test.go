package locker_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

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
