package locker_test

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

// lose takes key from its holder, and lets that find out.
func (w *world) lose(key string) {
	w.store.Lose(key)
	pass(defaultTTL / 3)
}

func TestToldFirstOfTheLossOfAnEnclosingLock(t *testing.T) {
	simulateEach(t, map[string]func(*world, *locker.Lock) *locker.Lock{
		"directly inside": func(w *world, outer *locker.Lock) *locker.Lock { return w.reenter(outer, "inner") },
		"another client's": func(w *world, outer *locker.Lock) *locker.Lock {
			return w.must(w.rival.Lock(outer.Context(), "inner"))
		},
		"three deep": func(w *world, outer *locker.Lock) *locker.Lock {
			return w.reenter(w.reenter(w.reenter(outer, "a"), "b"), "inner")
		},
		"inside one that was unlocked": func(w *world, outer *locker.Lock) *locker.Lock {
			middle := w.reenter(outer, "a")
			defer w.unlock(middle)
			return w.reenter(middle, "inner")
		},
		"re-entered": func(w *world, outer *locker.Lock) *locker.Lock {
			first := w.reenter(outer, "inner")
			defer w.unlock(first)
			return w.reenter(first, "inner")
		},
		"resumed": func(w *world, outer *locker.Lock) *locker.Lock {
			return w.must(w.locks.Resume(outer.Context(), w.detach(w.occupy("inner"))))
		},
	}, func(t *testing.T, w *world, nest func(*world, *locker.Lock) *locker.Lock) {
		outer := w.hold("outer")
		inner := nest(w, outer)
		require.NoError(t, cause(inner))
		w.lose("outer")
		assertMatches(t, cause(inner), locker.ErrLost)
		assert.Same(t, cause(outer), cause(inner))

		pass(time.Minute)
		w.assertTaken("inner") // its holder may still be at work
		w.unlock(inner)
		w.assertFree("inner")
	})
}

func TestToldFirstOfAnEnclosingLockThatWasLostDuringTheWait(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		outer, holder := w.hold("outer"), w.occupy("inner")
		waiter := queue(outliving(outer), w.locks, "inner")
		w.lose("outer")
		w.unlock(holder)
		assertMatches(t, cause(w.must(waiter.wait())), locker.ErrLost)
	})
}

func TestToldFirstWhenTheClientOfAnEnclosingLockCloses(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		inner := w.must(w.rival.Lock(w.hold("outer").Context(), "inner"))
		w.close()
		assertMatches(t, cause(inner), locker.ErrClosed)
		w.unlock(inner)
	})
}

func TestEnclosedLockGoesOnAfterTheOuterIsGivenUp(t *testing.T) {
	simulateEach(t, map[string]func(*world, *locker.Lock){
		"unlocked": func(w *world, outer *locker.Lock) { w.unlock(outer) },
		"detached": func(w *world, outer *locker.Lock) { w.detach(outer) },
	}, func(t *testing.T, w *world, giveUp func(*world, *locker.Lock)) {
		outer := w.hold("outer")
		inner := w.reenter(outer, "inner")
		giveUp(w, outer)
		later := w.must(w.locks.Lock(outliving(outer), "later"))
		w.lose("outer")
		require.NoError(t, cause(inner))
		require.NoError(t, cause(later))
	})
}

func TestEnclosedLockThatIsLostLeavesTheOuterAlone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		outer := w.hold("outer")
		inner := w.reenter(outer, "inner")
		w.lose("inner")
		assertMatches(t, cause(inner), locker.ErrLost)
		require.NoError(t, cause(outer))
	})
}

func TestEnclosedCallsNameTheLoss(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		err := w.locks.Do(outliving(w.hold("outer")), "inner", func(ctx context.Context) error {
			w.reenter(locker.FromContext(ctx), "inner")
			sibling := queue(context.WithoutCancel(ctx), w.locks, "inner")
			w.lose("outer")
			assertMatches(t, errOf(sibling.wait()), locker.ErrLost)
			return ctx.Err()
		})
		assertMatches(t, err, context.Canceled, locker.ErrLost)
	})
}

func TestEnclosedLocksRaceWithTheLoss(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		for range 200 {
			outer := w.hold("outer")
			var wg sync.WaitGroup
			for i := range 4 {
				wg.Go(func() {
					inner := w.must(w.locks.Lock(outliving(outer), strconv.Itoa(i)))
					assert.Zero(t, lifetime(inner))
					assert.NoError(t, inner.Unlock())
				})
			}
			w.store.Lose("outer")
			assertMatches(t, outer.Extend(w.ctx, time.Minute), locker.ErrLost)
			wg.Wait()
		}
	})
}

func TestEnclosingLockKeepsNoLockThatHasEnded(t *testing.T) {
	simulateEach(t, map[string]func(*world, *locker.Lock){
		"unlocked":      func(w *world, inner *locker.Lock) { w.unlock(inner) },
		"left to lapse": func(*world, *locker.Lock) {},
	}, func(t *testing.T, w *world, end func(*world, *locker.Lock)) {
		outer := w.hold("outer")
		inner := weak.Make(w.reenter(w.reenter(outer, "middle"), "inner", locker.WithoutRenewal()))
		end(w, inner.Value())
		pass(time.Minute)
		runtime.GC()
		runtime.GC() // a pool keeps its spares for one collection
		assert.Nil(t, inner.Value())
		w.unlock(outer)
	})
}
