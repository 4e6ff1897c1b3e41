package locker_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// wantedWithin reports whether the lock's Wanted is closed after d.
func wantedWithin(lock *locker.Lock, d time.Duration) bool {
	wanted := lock.Wanted()
	pass(d)
	select {
	case <-wanted:
		return true
	default:
		return false
	}
}

// queueReader is a store that counts the looks at its queues, and may have other features changed.
type queueReader struct {
	backend.Backend
	looks  atomic.Int64
	change func(*backend.Features)
}

func (q *queueReader) Features() backend.Features {
	f := q.Backend.Features()
	waiters := f.Waiters
	f.Waiters = func(ctx context.Context, req backend.WaitersRequest) ([]backend.Waiter, error) {
		q.looks.Add(1)
		return waiters(ctx, req)
	}
	if q.change != nil {
		q.change(&f)
	}
	return f
}

func TestWantedTellsOfAWaiterWhereverItWaits(t *testing.T) {
	// Each case takes a lock, and returns a call that has to wait for it.
	type scene func(w *world) (*locker.Lock, func() (*locker.Lock, error))
	rivalFor := func(w *world, key string) func() (*locker.Lock, error) {
		return func() (*locker.Lock, error) { return w.rival.Lock(w.ctx, key) }
	}
	cases := map[string]scene{
		"another client": func(w *world) (*locker.Lock, func() (*locker.Lock, error)) {
			return w.hold("k"), rivalFor(w, "k")
		},
		"a writer behind a reader": func(w *world) (*locker.Lock, func() (*locker.Lock, error)) {
			return w.hold("k", locker.Shared()), rivalFor(w, "k")
		},
		"the last of several keys": func(w *world) (*locker.Lock, func() (*locker.Lock, error)) {
			return w.must(w.locks.LockAll(w.ctx, []string{"a", "b", "c"})), rivalFor(w, "c")
		},
		"a nested hold": func(w *world) (*locker.Lock, func() (*locker.Lock, error)) {
			return w.must(w.locks.Lock(w.hold("k").Context(), "k")), rivalFor(w, "k")
		},
		"a goroutine that shares an outer context": func(w *world) (*locker.Lock, func() (*locker.Lock, error)) {
			outer := w.hold("k").Context()
			middle := w.must(w.locks.Lock(outer, "k"))
			return w.must(w.locks.Lock(middle.Context(), "k")), func() (*locker.Lock, error) { return w.locks.Lock(outer, "k") }
		},
		"the same client": func(w *world) (*locker.Lock, func() (*locker.Lock, error)) {
			return w.hold("k"), func() (*locker.Lock, error) { return w.locks.Lock(w.ctx, "k") }
		},
		"a local hand-off": func(w *world) (*locker.Lock, func() (*locker.Lock, error)) {
			locks := w.client(w.store, locker.WithLocalHandOff(time.Hour))
			call := func() (*locker.Lock, error) { return locks.Lock(w.ctx, "k") }
			return w.must(call()), call
		},
		"the same client's LockAny": func(w *world) (*locker.Lock, func() (*locker.Lock, error)) {
			w.occupy("a")
			call := func() (*locker.Lock, error) { return w.locks.LockAny(w.ctx, []string{"a", "b"}) }
			return w.must(call()), call
		},
	}
	t.Run("later", func(t *testing.T) {
		simulateEach(t, cases, func(t *testing.T, w *world, c scene) {
			lock, call := c(w)
			require.False(t, wantedWithin(lock, time.Minute+300*time.Millisecond))
			start(call)
			assert.True(t, wantedWithin(lock, promptly))
			assert.NoError(t, cause(lock))
		})
	})
	t.Run("already", func(t *testing.T) {
		simulateEach(t, cases, func(t *testing.T, w *world, c scene) {
			lock, call := c(w)
			start(call)
			assert.True(t, wantedWithin(lock, 0))
		})
	})
}

func TestWantedIgnoresCallsThatDoNotWaitForTheLock(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		keys := []string{"a", "b"}
		lock, reader := w.must(w.locks.LockAny(w.ctx, keys)), w.hold("r", locker.Shared())
		lock.Wanted()
		reader.Wanted()

		w.must(w.locks.LockAny(w.ctx, keys)) // which finds the other key free
		w.occupy("r", locker.Shared())
		assertMatches(t, errOf(w.rival.TryLock(w.ctx, "a")), locker.ErrBusy)
		w.must(w.locks.Lock(lock.Context(), "a"))
		queue(lock.Context(), w.locks, "a") // which waits for the nested hold only

		assert.False(t, wantedWithin(lock, time.Minute))
		assert.False(t, wantedWithin(reader, 0))
	})
}

func TestWantedCostsNothingBeforeItIsCalledOrAfterItEnds(t *testing.T) {
	simulateEach(t, map[string]func(*world, *locker.Lock){
		"unlocked": func(w *world, lock *locker.Lock) { w.unlock(lock) },
		"lost":     func(w *world, _ *locker.Lock) { w.store.Lose("k") },
		"wanted":   func(w *world, _ *locker.Lock) { queue(w.ctx, w.rival, "k") },
	}, func(t *testing.T, w *world, end func(*world, *locker.Lock)) {
		store := &queueReader{Backend: w.store}
		lock := w.must(w.client(store).Lock(w.ctx, "k"))
		pass(time.Minute)
		assert.Zero(t, store.looks.Load())

		first, second := lock.Wanted(), lock.Wanted()
		assert.Equal(t, first, second)
		pass(time.Minute)
		assert.InDelta(t, 60, store.looks.Load(), 2)

		end(w, lock)
		pass(defaultTTL)
		store.looks.Store(0)
		queue(w.ctx, w.rival, "k")
		held, told := cause(lock) == nil, wantedWithin(lock, time.Minute)
		assert.Equal(t, held, told)
		assert.Zero(t, store.looks.Load())
	})
}

func TestWantedReadersShareTheirRequests(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		store := &queueReader{Backend: w.store}
		locks := w.client(store)
		readers := make([]*locker.Lock, 200)
		for i := range readers {
			readers[i] = w.must(locks.Lock(w.ctx, "k", locker.Shared()))
			require.False(t, wantedWithin(readers[i], promptly))
		}
		assert.Less(t, int(store.looks.Load()), 2*len(readers))

		w.unlock(readers[0])
		queue(w.ctx, w.rival, "k")
		pass(promptly)
		for _, reader := range readers[1:] {
			require.True(t, wantedWithin(reader, 0))
		}
	})
}

func TestWantedPollsAStoreThatSendsNoNotices(t *testing.T) {
	simulateEach(t, map[string]func(*backend.Features){
		"no Watch": func(f *backend.Features) { f.Watch = nil },
		"a pooler": func(f *backend.Features) { f.Watch = func(ctx context.Context, _ string, _ func()) { <-ctx.Done() } },
	}, func(t *testing.T, w *world, change func(*backend.Features)) {
		store := &queueReader{Backend: w.store, change: change}
		locks := w.client(store)
		lock := w.must(locks.Lock(w.ctx, "k"))
		require.False(t, wantedWithin(lock, 2300*time.Millisecond))
		queue(w.ctx, w.rival, "k")
		assert.True(t, wantedWithin(lock, promptly))

		for i := range 500 {
			w.must(locks.Lock(w.ctx, strconv.Itoa(i))).Wanted()
		}
		pass(time.Second)
		store.looks.Store(0)
		pass(2 * time.Second)
		assert.LessOrEqual(t, store.looks.Load(), int64(2000))
	})
}

func TestWantedOutlastsLostNoticesAnOutageAndShutdown(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		locks := w.client(&queueReader{Backend: w.store, change: func(f *backend.Features) {
			f.Watch = func(ctx context.Context, _ string, changed func()) {
				changed() // and never again
				<-ctx.Done()
			}
		}})
		lock := w.must(locks.Lock(w.ctx, "k"))
		w.store.SetError(errNoRoute)
		require.False(t, wantedWithin(lock, 2500*time.Millisecond))
		w.store.SetError(nil)
		shutdown := start(func() (struct{}, error) { return struct{}{}, locks.Shutdown(w.ctx) })

		queue(w.ctx, w.rival, "k")
		assert.True(t, wantedWithin(lock, time.Second))
		w.unlock(lock)
		assert.NoError(t, errOf(shutdown.wait()))
	})
}

func TestWantedStaysOpenOnAStoreWithNoQueue(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		store := &queueReader{Backend: w.store, change: func(f *backend.Features) { f.Listen = nil }}
		lock := w.must(w.client(store).Lock(w.ctx, "k"))
		queue(w.ctx, w.client(store), "k")
		assert.False(t, wantedWithin(lock, time.Minute))
		assert.Zero(t, store.looks.Load())
	})
}
